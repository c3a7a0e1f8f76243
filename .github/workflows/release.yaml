# On a tag such as v0.4.0, publishes the image, the chart and the command line under the repository's own name.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v7
      - name: Check that the tag, the crate and the chart have one version
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/coder-lifecycle/Chart.yaml
          grep -Fx "appVersion: $version" charts/coder-lifecycle/Chart.yaml
          printf 'version=%s\nimage=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  linux:
    needs: [ci, names]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v7
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push the image, and take the command line out of it
        run: |
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$TAG" .
          docker run --rm --read-only "$TAG" --version
          docker push "$TAG"
          docker cp "$(docker create "$TAG"):/coder-lifecycle" .
          tar -czf coder-lifecycle-linux-${{ matrix.arch }}.tar.gz coder-lifecycle LICENSE
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.arch }}
          path: "*.tar.gz"

  macos:
    needs: [ci, names]
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v7
      - run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --bin coder-lifecycle
          tar -czf coder-lifecycle-darwin-arm64.tar.gz LICENSE -C target/release coder-lifecycle
      - uses: actions/upload-artifact@v7
        with:
          name: darwin-arm64
          path: "*.tar.gz"

  publish:
    needs: [names, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v7
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # This installs cosign 3, which writes Sigstore's standard bundle format.
      - uses: sigstore/cosign-installer@v4.0.0
      - uses: anchore/sbom-action/download-syft@v0
      - uses: azure/setup-helm@v5
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Join the two images, and sign them
        run: |
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$IMAGE@$digest"
          echo "DIGEST=$digest" >>"$GITHUB_ENV"
      # A scan of the image finds its Debian packages. The crates in the binary are known only from the lock file.
      - name: Attach the SBOMs
        run: |
          syft "registry:$IMAGE@$DIGEST" --platform linux/amd64 --output spdx-json=dist/base-amd64.spdx.json
          syft "registry:$IMAGE@$DIGEST" --platform linux/arm64 --output spdx-json=dist/base-arm64.spdx.json
          syft file:Cargo.lock --output spdx-json=dist/crates.spdx.json
          for sbom in dist/*.spdx.json; do
            cosign attest --yes --type spdxjson --predicate "$sbom" "$IMAGE@$DIGEST"
          done
      - name: Publish the chart, pointing at that image
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" charts/coder-lifecycle/values.yaml
          helm package charts/coder-lifecycle --destination dist
          helm push "dist/coder-lifecycle-$VERSION.tgz" "oci://$IMAGE/charts" 2>&1 | tee pushed
          cosign sign --yes "$IMAGE/charts/coder-lifecycle@$(awk '$1 == "Digest:" { print $2 }' pushed)"
      - name: Publish the command line
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- *) >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS SHA256SUMS.sigstore.json
