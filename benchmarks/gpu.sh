#!/usr/bin/env bash
# Tests and times this checkout on a GPU, with no network and without installing it.
#
#   benchmarks/gpu.sh prepare          with a network: fills wheels/, and data/ from $GPUVIS_DATA
#   benchmarks/gpu.sh [OPTIONS] [PART...]
#
#   -o FOLDER   gets PART.txt for each part (default: report)
#   -d DEVICE   default: cuda
#   -t          a trial: benchmarks run once on tiny inputs, and tests are only collected
#
# Parts, each stopped after five minutes; without a name, all run in this order:
#   headline            labels beside the CPU's, and images a second
#   test-categorizer    tests of the categorizer and of its use of the device
#   categorizer         its benchmarks, with the operations and syncs of a chunk
#   detect              benchmarks of detect and of the commands
#   test-toolbox        tests of the other stages
#   toolbox             their benchmarks, but for those of local features
#   features            benchmarks of local features
#   test-rest           tests of files, commands, reports and the manual
#
# Real images come from $GPUVIS_DATA, or else from data/. What needs a missing image or package is
# skipped. Exit status: 0 all passed, 1 a part failed or ran out of time, 2 could not start.
set -euo pipefail
trap 'exit 2' ERR

PARTS=(headline test-categorizer categorizer detect test-toolbox toolbox features test-rest)
PART_SECONDS=290
# What a machine with torch and the usual scientific packages tends to lack, and is worth its size.
WHEELS=(pillow-heif pywavelets pycocotools)
SETS=(field eth80 photos oxford stereo box exif pngsuite silhouettes)
CATEGORIZER=(tests/devices tests/categorize)
TOOLBOX=(tests/{core,learn,blocks,bases,features,hierarchy})

script=$(realpath "$0")
root=$(dirname "$(dirname "$script")")

usage() {
    sed -n '2,/^set /s/^# \?//p' "$script" >&2
    exit 2
}

prepare() {
    local platforms=(--platform=manylinux{2014,_2_17,_2_24,_2_26,_2_27,_2_28}_x86_64) name
    rm -f wheels/*.whl
    python3 -m pip download --quiet --no-deps --only-binary=:all: --dest wheels \
        --python-version "${GPU_PYTHON:-3.12}" "${platforms[@]}" "${WHEELS[@]}"
    mkdir -p data
    for name in "${SETS[@]}"; do
        if [ -n "${GPUVIS_DATA:-}" ] && [ -d "$GPUVIS_DATA/$name" ] && [ ! -e "data/$name" ]; then
            cp -RL --no-preserve=mode "$GPUVIS_DATA/$name" data/
        fi
    done
    du --summarize --total --human-readable --apparent-size wheels data
}

# Makes gpuvis importable, and those wheels that python3 lacks and can use.
provide_packages() {
    local wheel version
    for wheel in wheels/*.whl; do
        [ -e "$wheel" ] || continue
        python3 -c 'import importlib.metadata as m, sys; m.version(sys.argv[1])' \
            "$(basename "${wheel%%-*}")" 2>/dev/null ||
            python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$1" "$wheel" ||
            echo "going on without $wheel" >&2
    done
    # `gpuvis --version` and reports read the version from an installed package's metadata.
    version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
    mkdir "$1/gpuvis-$version.dist-info"
    printf 'Metadata-Version: 2.1\nName: gpuvis\nVersion: %s\n' "$version" \
        >"$1/gpuvis-$version.dist-info/METADATA"
    export PYTHONPATH="$root:$1${PYTHONPATH:+:$PYTHONPATH}"
}

limited() { timeout --verbose --foreground --kill-after=5 "$PART_SECONDS" python3 -m "$@"; }
benchmarks() { limited benchmarks --device "$device" ${trial:+--trial} "$@"; }
tests() { limited pytest --continue-on-collection-errors --skip-missing --tb=short ${trial:+--co -qq} "$@"; }

run_part() {
    case $1 in
    headline) benchmarks agreement throughput ;;
    test-categorizer) tests "${CATEGORIZER[@]}" ;;
    categorizer) benchmarks categorize launches ;;
    detect) benchmarks detect commands ;;
    test-toolbox) tests "${TOOLBOX[@]}" ;;
    toolbox) benchmarks bases blocks hierarchy learn ;;
    features) benchmarks features ;;
    test-rest) tests "${CATEGORIZER[@]/#/--ignore=}" "${TOOLBOX[@]/#/--ignore=}" ;;
    esac
}

output=report device=cuda trial=
while getopts o:d:t option; do
    case $option in
    o) output=$OPTARG ;;
    d) device=$OPTARG ;;
    t) trial=yes ;;
    *) usage ;;
    esac
done
shift $((OPTIND - 1))
output=$(realpath -m "$output")
if [ -n "${GPUVIS_DATA:-}" ]; then
    GPUVIS_DATA=$(realpath -e "$GPUVIS_DATA")
elif [ -n "$(ls -A "$root/data" 2>/dev/null)" ]; then
    export GPUVIS_DATA="$root/data"
fi
cd "$root"
if [ "$*" = prepare ]; then
    prepare
    exit
fi
[ $# -gt 0 ] || set -- "${PARTS[@]}"
for part in "$@"; do
    [[ " ${PARTS[*]} " == *" $part "* ]] || usage
done

packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
provide_packages "$packages"
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
python3 -c 'import sys, gpuvis.core.device as d; sys.tracebacklimit = 0; d.checked_device(sys.argv[1])' "$device"

mkdir -p "$output"
trap - ERR
status=0
for part in "$@"; do
    SECONDS=0 outcome=passed
    run_part "$part" 2>&1 | tee "$output/$part.txt" || outcome=failed status=1
    echo "$part $outcome after $SECONDS s" | tee -a "$output/$part.txt"
done
exit "$status"
