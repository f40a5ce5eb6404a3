#!/usr/bin/env bash
# Installs the Python package outside the checkout, in each way that the docs name, and runs
# main_job.py on it. The arguments are a Python that has PyTorch and the build tools, and a wheel.
set -euo pipefail
python=$1 wheel=$2
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
pip() { "$python" -m pip --disable-pip-version-check --quiet "$@"; }

# The wheel, with nothing but what it asks for; then beside PyTorch.
"$python" -m venv --without-pip bare
pip --python bare/bin/python install --no-compile "$wheel"
bare/bin/python "$root/tests/package/main_job.py"
bare/bin/samedice info >/dev/null
pip install --no-deps --target from-wheel "$wheel"
PYTHONPATH=from-wheel "$python" "$root/tests/package/main_job.py" torch

# The last commit, on a machine where Highway is not to be found and has to be fetched.
if [ -e "$root/.git" ]; then
  hash=$("$root/tests/package/highway_archive.sh" /usr/include highway.tar.gz)
  TMPDIR=$scratch CCACHE_BASEDIR=$scratch pip install --no-deps --no-build-isolation --no-cache-dir \
    --target from-git --config-settings=build-dir=build/wheel \
    --config-settings=cmake.define.{SAMEDICE_WERROR=ON,SAMEDICE_CUDA=OFF,CMAKE_IGNORE_PATH=/usr/include} \
    --config-settings=cmake.define.SAMEDICE_HIGHWAY_{URL="file://$scratch/highway.tar.gz",SHA256="$hash"} \
    "git+file://$root@$(git -C "$root" rev-parse HEAD)"
  PYTHONPATH=from-git bare/bin/python "$root/tests/package/main_job.py"
  PYTHONPATH=from-git "$python" "$root/tests/package/main_job.py" torch
fi
