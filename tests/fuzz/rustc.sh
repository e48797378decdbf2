#!/usr/bin/env bash
# Cargo's wrapper of rustc in tests/fuzz.sh: it adds libFuzzer's probes to the crates with parsers.
set -euo pipefail

flags=()
case ${CARGO_CRATE_NAME:-} in
perstep | perstep_agent | perstep_config)
    flags+=(--cfg fuzzing -Coverflow-checks -Cpasses=sancov-module)
    for probe in level=3 inline-8bit-counters pc-table trace-compares; do
        flags+=("-Cllvm-args=-sanitizer-coverage-$probe")
    done
    ;;
esac
if [[ " $* " == *" --test "* ]]; then
    flags+=("-Clink-arg=$LIBFUZZER" -Clink-arg=-lstdc++)
fi
exec "$@" "${flags[@]}"
