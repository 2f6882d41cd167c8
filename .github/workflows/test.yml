name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux on lavapipe, os: ubuntu-24.04, api: Vulkan, options: --sudo --browser }
          - { name: macOS on Metal, os: macos-15, api: Metal, options: "" }
          - { name: Windows on WARP, os: windows-2025, api: Dx12, options: "" }
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          targets: wasm32-unknown-unknown
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Without dxcompiler.dll on the PATH, wgpu falls back to FXC, which takes minutes over unrolled loops.
      - name: Find DXC
        if: runner.os == 'Windows'
        run: |
          dxc=$(find '/c/Program Files (x86)/Windows Kits/10/bin' -path '*/x64/dxcompiler.dll' | sort -V | tail -n 1)
          cygpath -w "$(dirname "$dxc")" >>"$GITHUB_PATH"
      - run: scripts/test ${{ matrix.options }}
      - name: A slice of the kernel matrix
        run: scripts/test --offline 'matrix@${{ github.sha }}'
      - name: Doctor
        if: ${{ !cancelled() }}
        run: |
          target/release/minke doctor --device '${{ matrix.api }}' | tee doctor.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: doctor-${{ matrix.os }}
          path: doctor.txt

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install -y libclang-dev libopenmpi-dev
      - run: scripts/lint
