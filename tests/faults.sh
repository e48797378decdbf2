#!/usr/bin/env bash
# The long mode of the fault harness: tests/faults.sh [--power] KILLS SEED
# With --power every kill also cuts the power of an ext4 image, which needs root and loop devices.
set -euo pipefail
cd "$(dirname "$0")/.."

tests=(kills::no_acknowledged)
if [[ ${1:-} == --power ]]; then
    tests=(--ignored power::)
    shift
fi
if [[ $# != 2 || ! $1$2 =~ ^[0-9]+$ ]]; then
    echo "usage: tests/faults.sh [--power] KILLS SEED" >&2
    exit 2
fi
# The tests `cli` and `embedded` are named so that both binaries are built.
PERSTEP_TEST_KILLS=$1 PERSTEP_TEST_SEED=$2 cargo test --workspace --locked --quiet \
    --test cli --test embedded --test faults -- --nocapture "${tests[@]}"
