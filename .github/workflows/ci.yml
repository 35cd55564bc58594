name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # A job for each group of stages, since a runner's disk does not hold every environment at once.
  check:
    strategy:
      fail-fast: false
      matrix:
        stages: [test slurm gvisor, format docs lint headers, asan tsan, gpu cuda, packaging]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run --all ${{ matrix.stages }}
