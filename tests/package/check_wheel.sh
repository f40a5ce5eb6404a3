#!/usr/bin/env bash
# Installs a release's wheel with PyTorch in a fresh environment outside the checkout, and runs the
# README's first example there. The arguments are a Python, the wheel, and what main_job.py is told.
set -euo pipefail
python=$1 wheel=$(realpath "$2")
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$python" -m venv "$scratch/venv"
cd "$scratch"
install() { venv/bin/python -m pip --disable-pip-version-check --quiet install --no-compile "$@"; }
first_block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`\$/q;/^\`\`\`/!p}" "$root/README.md"; }

install "$wheel"
venv/bin/python "$root/tests/package/main_job.py" "${@:3}"
install "$wheel[torch]"
venv/bin/python "$root/tests/package/main_job.py" "${@:3}" torch
first_block python >example.py
venv/bin/python example.py | tee printed.txt
test -s printed.txt
first_block text | diff - printed.txt
