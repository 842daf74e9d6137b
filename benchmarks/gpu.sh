#!/usr/bin/env bash
# Tests and times this checkout on a GPU, with no network and without installing it.
#
#   benchmarks/gpu.sh [FOLDER]
#
# FOLDER (default: report) gets tests.txt, benchmarks.md, and skipped.txt with the cases that did
# not run. Real images come from $GPUVIS_DATA, or else from data/ in the checkout. Packages that
# python3 lacks can be brought as wheels/*.whl, each with the packages that it needs.
# Exit status: 0 all passed, 1 a test or a case failed, 2 could not start.
set -euo pipefail
trap 'exit 2' ERR

root=$(realpath "$(dirname "$0")/..")
output=$(realpath -m "${1:-report}")
packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
export PYTHONPATH="$root:$packages${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
if [ -n "${GPUVIS_DATA:-}" ]; then
    GPUVIS_DATA=$(realpath -e "$GPUVIS_DATA")
elif [ -d "$root/data" ]; then
    export GPUVIS_DATA="$root/data"
fi
cd "$root"

if compgen -G "wheels/*.whl" >/dev/null; then
    python3 -m pip install --quiet --no-index --no-deps --target "$packages" wheels/*.whl
fi
# `gpuvis --version` and reports read the version from an installed package's metadata.
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
mkdir "$packages/gpuvis-$version.dist-info"
printf 'Metadata-Version: 2.1\nName: gpuvis\nVersion: %s\n' "$version" \
    >"$packages/gpuvis-$version.dist-info/METADATA"
python3 -c 'import torch; torch.cuda.is_available() or exit("torch sees no CUDA device")'

mkdir -p "$output"
status=0
python3 -m pytest --continue-on-collection-errors 2>&1 | tee "$output/tests.txt" || status=1
python3 -m benchmarks --device cuda 2>"$output/skipped.txt" | tee "$output/benchmarks.md" || status=1
cat "$output/skipped.txt" >&2
exit "$status"
