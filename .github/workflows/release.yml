name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  # Every push runs a subset of the tests under Deno. A release requires all of them.
  test:
    runs-on: ubuntu-24.04
    container:
      image: node:26-bookworm
      options: --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
      - run: npm run test:deno

  # Bun compiles to machine code only for the platform that it runs on.
  build:
    strategy:
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: linux-x64-musl, runner: ubuntu-24.04 }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      PLATFORM: ${{ matrix.platform }}
      # Deno's install script refuses musl, and the build needs only Bun's.
      BUILD: >-
        npm ci --ignore-scripts && npm rebuild bun && npm run release -- "$PLATFORM" &&
        tar -xzf "dist/release/chatcli-$PLATFORM.tar.gz" -C dist &&
        test "v$(dist/chatcli --version)" = "$GITHUB_REF_NAME" &&
        dist/chatcli call demo echo message=hi && dist/chatcli stop --all
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - if: ${{ !endsWith(matrix.platform, '-musl') }}
        run: sh -c "$BUILD"
      # Not a job container, since actions cannot run in Alpine on arm64.
      - if: ${{ endsWith(matrix.platform, '-musl') }}
        run: docker run --rm --init -e PLATFORM -e GITHUB_REF_NAME -v "$PWD:/src" -w /src node:26-alpine sh -c "$BUILD"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: dist/release/*.tar.gz
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          path: release
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
        working-directory: release
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md release/* scripts/install.sh
        env:
          GH_TOKEN: ${{ github.token }}
