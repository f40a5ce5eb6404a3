#!/usr/bin/env bash
# Packs the Highway headers in a folder as a release is packed, so that the fetch can be tested with
# no network. The arguments are that folder and the archive to write. Prints the archive's SHA-256.
set -euo pipefail
tar --create --gzip --dereference --file "$2" --directory "$1" --transform 's,^,highway/,' hwy
sha256sum "$2" | cut -d' ' -f1
