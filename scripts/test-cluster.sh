#!/usr/bin/env bash
# Runs each test of tests/suite/cluster.rs on a node of its own. It builds as you, and needs root or sudo for the node.
# Usage: scripts/test-cluster.sh [PART OF A TEST'S NAME]
set -euo pipefail
cd "$(dirname "$0")/.."

released=7def55d
programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl helm containerd
  containerd-shim-runc-v2 ctr runc cni)
scripts/tools.sh "${programs[@]}"

# Neither build is optimized, which would take longer than the tests do.
cargo install --locked --debug --git "file://$PWD" --rev "$released" --root target/released --target-dir target/released \
  --config 'profile.dev.package."*".opt-level=0' coder-lifecycle
suite=$(cargo test --locked --test suite --no-run --message-format json-render-diagnostics |
  sed -n 's|.*"executable":"\([^"]*/deps/suite-[^"]*\)".*|\1|p')

# The node's root user is nobody outside, and may not be able to read this folder. So it gets a copy of what it needs.
copy=$(mktemp -d /tmp/coder-lifecycle-node.XXXXXX)
trap 'rm -rf "$copy"' EXIT
mkdir -p "$copy"/{.tools/bin,bin/deps,released}
cp -RL "${programs[@]/#/${TOOLS_DIR:-.tools}/bin/}" "$copy/.tools/bin"
cp -R README.md CHANGELOG.md charts examples scripts/node.sh "$copy"
cp "$suite" "$copy/bin/deps/suite"
cp target/debug/coder-lifecycle "$copy/bin"
cp target/released/bin/coder-lifecycle "$copy/released"
git archive "$released" README.md charts | tar -xC "$copy/released"
chmod -R a+rX "$copy"

as_root=()
[[ $EUID -eq 0 ]] || as_root=(sudo)
tests=$("$suite" --list --ignored "cluster::${1:-}" | sed -n 's/: test$//p' | grep .)
for test in $tests; do
  "${as_root[@]}" "$copy/node.sh" env "CARGO_MANIFEST_DIR=$copy" "$copy/bin/deps/suite" --ignored --exact --nocapture "$test"
done
