#!/usr/bin/env bash
# Makes programs available in .tools/bin: from PATH, else from conda-forge or Debian, else from their official releases.
# Usage: scripts/tools.sh [PROGRAM...]   With none, what `make test` needs.
# KUBERNETES_VERSION picks another Kubernetes. Its programs are taken from PATH only if they have that minor version.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${TOOLS_DIR:-$root/.tools}
kubernetes=${KUBERNETES_VERSION:-1.34.3}
helm4=4.2.0
helm3=3.19.0
etcd=3.6.4
prometheus=3.5.0
actionlint=1.7.12
opa=1.17.0
argocd=3.4.3
flux=2.8.8
kubernetes_releases=${KUBERNETES_RELEASES:-https://dl.k8s.io/release}
etcd_releases=${ETCD_RELEASES:-https://github.com/etcd-io/etcd/releases/download}
helm_releases=${HELM_RELEASES:-https://get.helm.sh}

fail() {
  echo "error: $*" >&2
  exit 1
}

from_path() {
  local program=$1 found version
  case $program in
    kube*)
      found=$(command -v "$program") || return 1
      [[ $program == kubectl ]] && version=$("$found" version --client) || version=$("$found" --version)
      [[ $version == *"v${kubernetes%.*}."* ]] || return 1
      ;;
    helm) found=$(command -v helm) && [[ $("$found" version --short) == v4.* ]] || return 1 ;;
    helm3) found=$(command -v helm3 || command -v helm) && [[ $("$found" version --short) == v3.* ]] || return 1 ;;
    argocd) found=$(command -v argocd) && [[ $("$found" version --client --short) == *"v${argocd%.*}."* ]] || return 1 ;;
    *) found=$(command -v "$program") || return 1 ;;
  esac
  ln -sf "$found" "$tools/bin/$program"
}

from_conda() {
  local program=$1 conda package prefix
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  case $program in
    kube*) package=kubernetes-server=$kubernetes ;;
    helm) package=kubernetes-helm=$helm4 ;;
    helm3) package=kubernetes-helm=$helm3 ;;
    argocd) package=argocd-cli=$argocd ;;
    flux) package=flux=$flux ;;
    promtool | container* | ctr | runc | cni) return 1 ;;
    *) package=$program ;;
  esac
  prefix=$tools/conda/${package/=/-}
  if [[ ! -x $prefix/bin/${program%3} ]]; then
    local packages=("$package")
    [[ $package == kubernetes-server=* ]] && packages+=("kubernetes-client=$kubernetes")
    echo "installing ${packages[*]} from conda-forge" >&2
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 || return 1
  fi
  ln -sf "$prefix/bin/${program%3}" "$tools/bin/$program"
}

# Only unpacks a package, because installing it would start a server. `cni` is a folder of plugins.
from_debian() {
  local program=$1 package packages path folder=$scratch/$1
  case $program in
    promtool) packages=(promtool prometheus) path=bin/promtool ;;
    container* | ctr) packages=(containerd) path=bin/$program ;;
    runc) packages=(runc) path=sbin/runc ;;
    cni) packages=(containernetworking-plugins) path=lib/cni ;;
    *) return 1 ;;
  esac
  command -v apt-get >/dev/null && mkdir "$folder" || return 1
  for package in "${packages[@]}"; do
    (cd "$folder" && apt-get download "$package" >/dev/null 2>&1) && break
  done
  dpkg-deb --extract "$folder"/*.deb "$folder/package" && mv "$folder/package/usr/$path" "$tools/bin/"
}

# Downloads $1 to $3, and checks it against the list or the single checksum at $2.
download() {
  local sums expected
  echo "downloading $1" >&2
  curl --fail --silent --show-error --location --retry 2 --output "$3" "$1" || fail "cannot download $1"
  sums=$(curl --fail --silent --show-error --location --retry 2 "$2") || fail "cannot download $2"
  expected=$(awk -v name="${1##*/}" 'NF == 1 || $2 == name { print $1; exit }' <<<"$sums")
  [[ $(sha256sum <"$3") == "$expected  -" ]] || fail "$1 does not match its checksum"
}

from_release() {
  local program=$1 arch url version
  [[ $(uname -s) == Linux ]] || fail "the control plane has official builds for Linux only; install micromamba, or put $program on PATH"
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  case $program in
    kube*)
      url=$kubernetes_releases/v$kubernetes/bin/linux/$arch/$program
      download "$url" "$url.sha256" "$scratch/program"
      ;;
    etcd)
      url=$etcd_releases/v$etcd
      download "$url/etcd-v$etcd-linux-$arch.tar.gz" "$url/SHA256SUMS" "$scratch/archive"
      tar -xzOf "$scratch/archive" "etcd-v$etcd-linux-$arch/etcd" >"$scratch/program"
      ;;
    helm | helm3)
      version=$helm4
      [[ $program == helm3 ]] && version=$helm3
      url=$helm_releases/helm-v$version-linux-$arch.tar.gz
      download "$url" "$url.sha256sum" "$scratch/archive"
      tar -xzOf "$scratch/archive" "linux-$arch/helm" >"$scratch/program"
      ;;
    promtool)
      url=https://github.com/prometheus/prometheus/releases/download/v$prometheus
      download "$url/prometheus-$prometheus.linux-$arch.tar.gz" "$url/sha256sums.txt" "$scratch/archive"
      tar -xzOf "$scratch/archive" "prometheus-$prometheus.linux-$arch/promtool" >"$scratch/program"
      ;;
    actionlint)
      url=https://github.com/rhysd/actionlint/releases/download/v$actionlint/actionlint_$actionlint
      download "${url}_linux_$arch.tar.gz" "${url}_checksums.txt" "$scratch/archive"
      tar -xzOf "$scratch/archive" actionlint >"$scratch/program"
      ;;
    opa)
      url=https://github.com/open-policy-agent/opa/releases/download/v$opa/opa_linux_${arch}_static
      download "$url" "$url.sha256" "$scratch/program"
      ;;
    flux)
      url=https://github.com/fluxcd/flux2/releases/download/v$flux/flux_$flux
      download "${url}_linux_$arch.tar.gz" "${url}_checksums.txt" "$scratch/archive"
      tar -xzOf "$scratch/archive" flux >"$scratch/program"
      ;;
    argocd)
      url=https://github.com/argoproj/argo-cd/releases/download/v$argocd
      download "$url/argocd-linux-$arch" "$url/cli_checksums.txt" "$scratch/program"
      ;;
    *) fail "put $program on PATH, or install micromamba" ;;
  esac
  chmod +x "$scratch/program"
  mv "$scratch/program" "$tools/bin/$program"
}

mkdir -p "$tools/bin"
scratch=$(mktemp -d "$tools/download.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
[[ $# -gt 0 ]] || set -- etcd kube-apiserver kube-controller-manager kubectl helm helm3 promtool flux actionlint curl
for program in "$@"; do
  [[ -x $tools/bin/$program ]] || from_path "$program" || from_conda "$program" || from_debian "$program" ||
    from_release "$program"
done
