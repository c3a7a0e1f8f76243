name: ci
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # `make test-cluster` builds the last release from the history.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - name: Let the tests make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker build --tag coder-lifecycle .
      - run: docker run --rm --read-only --network none --interactive coder-lifecycle check - <examples/manifests/4-adoption.yaml
