name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        # The wheel for 3.12 has the stable ABI, and serves later versions too.
        python: ["3.11", "3.12"]
    runs-on: ${{ matrix.runner }}
    # Debian 12 has the oldest C library that narrowcast supports.
    container: python:${{ matrix.python }}-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: scripts/build_wheel dist
      - name: Try the wheel without the build
        run: |
          rm -rf build
          python -m venv /tmp/env
          /tmp/env/bin/pip install dist/*.whl
          /tmp/env/bin/narrowcast kernels
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist/*.whl
