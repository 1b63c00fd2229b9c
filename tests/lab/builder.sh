# shellcheck shell=bash
# buildah with a store of its own, which goes when the script that sources this ends.

store=$(mktemp -d)
trap 'rm -rf "$store"' EXIT
builder() { buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs "$@"; }
