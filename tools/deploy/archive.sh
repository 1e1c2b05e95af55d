#!/usr/bin/env bash
# Builds a release archive in target/, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --release --locked -p damson -p damson-bench
target=${CARGO_TARGET_DIR:-target}
name="damson-$("$target/release/damson" --version | cut -d' ' -f2)-$(uname -m)-linux"
tar -czf "$target/$name.tar.gz" --transform "s,^,$name/," --owner 0 --group 0 \
    LICENSE README.md docs -C "$target/release" damson damson-bench
echo "$target/$name.tar.gz"
