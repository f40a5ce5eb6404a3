#!/usr/bin/env bash
# Runs clang-tidy once on each of the project's sources in a build folder's compile commands.
# A second argument limits that to one folder of sources.
set -euo pipefail
build=$1
folder=${2:-}

# A file that is compiled for several instruction sets or programs is checked for the first.
python3 - "$build" "$folder" <<'PYTHON' | xargs -0 -P "$(nproc)" -n 1 clang-tidy --quiet -p "$build/tidy" 2> >(grep -v ' generated\.$' >&2)
import json, os, sys

build, folder = sys.argv[1:]
ours = lambda file: file.startswith(f"{os.getcwd()}/{folder}") and not file.startswith(os.getcwd() + "/build/")
with open(f"{build}/compile_commands.json") as commands:
    first = {entry["file"]: entry for entry in reversed(json.load(commands)) if ours(entry["file"])}
if not first:
    sys.exit(f"{build} compiles none of the project's files")
for entry in first.values():  # flags of GCC's that clang lacks, or takes to mean more
    for flag in ("-fno-single-precision-constant", "-fno-unsafe-math-optimizations"):
        entry["command"] = entry["command"].replace(f" {flag}", "")
os.makedirs(f"{build}/tidy", exist_ok=True)
with open(f"{build}/tidy/compile_commands.json", "w") as commands:
    json.dump(list(first.values()), commands)
print(*first, sep="\0", end="")
PYTHON
