name: Longer checks

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.filter }}
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        filter: [matrix, msl]
        vector_width: [256]
        # Lavapipe's subgroups have 8 lanes, and with this 16.
        include: [{ filter: /subgroup, vector_width: 512 }]
    env:
      LP_NATIVE_VECTOR_WIDTH: ${{ matrix.vector_width }}
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          targets: wasm32-unknown-unknown
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y clang-19 libclang-rt-19-dev
      - run: scripts/test --sudo --browser --compilers ${{ matrix.filter }}
