name: CI

on:
  push:
    branches: [main]
  pull_request:
  # New advisories come without a commit.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-release, scan-go, scan-npm, scan-image]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          # The newest patch release, since govulncheck also judges the standard library.
          go-version: "1.26"
          check-latest: true
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          cache: npm
          cache-dependency-path: web/package-lock.json
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
          # Ubuntu's own Chromium is a snap, which has a /tmp of its own.
          CHROMIUM: /usr/bin/google-chrome
