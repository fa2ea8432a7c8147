name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    # .ci/run installs what it needs from Debian. The browser tests make a network namespace.
    container:
      image: node:26-bookworm
      options: --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: brew install bash coreutils fish openssl
      - run: npm test
      - run: npm run check:install
