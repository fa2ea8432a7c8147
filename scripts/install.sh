#!/bin/sh
# Installs chatcli from a release. All code is in functions, so that a truncated download runs nothing.
set -eu

USAGE='Usage: sh install.sh BASE_URL [DIRECTORY]
BASE_URL holds SHA256SUMS and the archives. DIRECTORY is ~/.local/bin by default.'

fail() {
  printf 'error: %s\n%s\n' "$1" "$2" >&2
  exit 1
}

detect_platform() {
  case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=darwin ;;
    *) fail "unsupported operating system: $(uname -s)" "It runs on Linux and macOS. On Windows, install it inside WSL." ;;
  esac
  libc=
  if [ $system = linux ] && ldd --version 2>&1 | grep -q musl; then libc=-musl; fi
  case $(uname -m) in
    x86_64 | amd64) echo "$system-x64$libc" ;;
    aarch64 | arm64) echo "$system-arm64$libc" ;;
    *) fail "unsupported architecture: $(uname -m)" "It runs on x64 and arm64." ;;
  esac
}

download() {
  # --proto-redir forbids a redirect to plain HTTP.
  curl --fail --silent --show-error --location --proto-redir =https --output "$staging_directory/$1" --url "$base_url/$1" ||
    fail "cannot download $1" "Check the base URL. Nothing was installed."
}

compute_sha256() {
  if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1
}

main() {
  case $#:${1-} in
    1:-h | 1:--help) echo "$USAGE" && exit ;;
    [12]:*://*) ;;
    *) fail "missing or invalid argument BASE_URL" "$USAGE" ;;
  esac
  base_url=${1%/}
  directory=${2:-$HOME/.local/bin}
  case $directory in /*) ;; *) directory=$PWD/$directory ;; esac
  archive=chatcli-$(detect_platform).tar.gz
  command -v curl >/dev/null || fail "curl is not installed" "Install it, and run this again."
  [ ! -d "$directory/chatcli" ] || fail "$directory/chatcli is a directory" "Move it, or name another directory."

  # On the destination's file system, so that the last step is an atomic rename, which a running chatcli survives.
  { mkdir -p "$directory" && staging_directory=$(mktemp -d "$directory/.chatcli.XXXXXX"); } ||
    fail "cannot write to $directory" "Name another directory after the base URL."
  trap 'rm -rf "$staging_directory"' EXIT
  trap 'exit 130' HUP INT TERM

  download SHA256SUMS
  expected_checksum=$(awk -v name="$archive" '$2 == name { print $1 }' "$staging_directory/SHA256SUMS")
  [ -n "$expected_checksum" ] || fail "SHA256SUMS does not list $archive" "Check the base URL. Nothing was installed."
  download "$archive"
  [ "$(compute_sha256 <"$staging_directory/$archive")" = "$expected_checksum" ] ||
    fail "$archive does not match its checksum" "It is corrupt or was modified, so nothing was installed. Try again."

  tar -xzof "$staging_directory/$archive" -C "$staging_directory" chatcli
  version=$("$staging_directory/chatcli" --version) ||
    fail "the binary does not run on this machine" "Nothing was installed. On Alpine, first run: apk add libstdc++"
  mv -f "$staging_directory/chatcli" "$directory/chatcli"

  printf 'Installed chatcli %s in %s\n' "$version" "$directory"
  case :$PATH: in
    *:"$directory":*) echo "Try it: chatcli call demo echo message=hi" ;;
    *) echo "That directory is not on your PATH. Add it in your shell's start-up file." ;;
  esac
}

main "$@"
