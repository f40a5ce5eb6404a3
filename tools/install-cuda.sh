#!/usr/bin/env bash
# Installs as much of NVIDIA's toolkit as the kernels need, for x86-64 or Arm, with the pip of the
# Python given first. The toolkit's root is then nvidia/cu13 in the folder given second.
set -euo pipefail
"$1" -m pip install --quiet --target "$2" 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'
# Python packages hold no links, and CMake and nvcc look for these two.
ln -s libcudart.so.13 "$2/nvidia/cu13/lib/libcudart.so"
ln -s lib "$2/nvidia/cu13/lib64"
