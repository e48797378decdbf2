#!/usr/bin/env bash
# Fuzzes the parsers, one target after another. docs/fuzzing.md says more.
#
#   tests/fuzz.sh SECONDS [TARGET...]   builds, then gives each target, or all, that long
#   tests/fuzz.sh build                 only builds
#   tests/fuzz.sh --built SECONDS ...   only runs
set -euo pipefail
cd "$(dirname "$0")/.."
out=$PWD/target/fuzz
data=../shared/data

# Each target: its crate, the recordings that seed it too, and the code whose strings it may insert.
targets="\
logs        agent   logs    steps
sources     agent   tpu     prometheus scrape source/tpu
spool       agent   -       spool
processes   agent   -       host job
schedulers  agent   -       job/slurm job/kubernetes
serving     agent   -       scrape/vllm.rs
machine     agent   -       job/slurm job/kubernetes/folders.rs steps/follow/charts.rs node dates/epochs.rs
settings    config  advice/prices .
recordings  advisor gpu     import
history     advisor -       history ../../agent/src/prometheus
requests    advisor -       cli/spec.rs cli/values.rs web/asked.rs
store       advisor -       store/sled
backup      advisor -       backup
pushes      advisor -       ingest/framing.rs
wire        advisor -       wire
batches     advisor -       ingest"

build() {
    local installed=(/usr/lib/llvm-*/lib/libFuzzer.a) crate name
    export LIBFUZZER=${LIBFUZZER:-${installed[-1]}}
    if [[ ! -f $LIBFUZZER ]]; then
        echo "install Debian's libfuzzer-14-dev or a later one, or set LIBFUZZER to libFuzzer.a" >&2
        exit 1
    fi
    mkdir -p "$out/bin"
    RUSTC_WORKSPACE_WRAPPER=$PWD/tests/fuzz/rustc.sh cargo test --workspace --quiet --no-run \
        --lib --bin perstep --message-format json-render-diagnostics >"$out/built.json"
    for crate in advisor agent config; do
        name=perstep_$crate
        cp --remove-destination "$(grep -oP "\"executable\":\"\K[^\"]*/${name%_advisor}-[^\"]*" \
            "$out/built.json")" "$out/bin/$crate"
    done
}

# fuzz TARGET CRATE RECORDINGS CODE...
fuzz() {
    local target=$1 crate=$2 recordings=$data/$3 folder=$out/$1 status=0
    rm -rf "$folder/findings"
    mkdir -p "$folder"/{corpus,findings}
    (cd "$crate/src" && LC_ALL=C grep -rhoP --exclude='*tests.rs' --exclude-dir=tests \
        '"[ !#-\[\]-~]{2,48}"' "${@:4}" | sort -u) >"$folder/words"
    local flags=("-max_total_time=$seconds" -max_len=4096 -rss_limit_mb=2048
        -print_final_stats=1 "-dict=$folder/words" "-artifact_prefix=$folder/findings/" "$folder/corpus")
    [[ ! -d $recordings ]] || flags+=("$recordings")
    TIMEFORMAT='stat::cpu_seconds: %0U %0S'
    { time FUZZ_FOLDER=$folder FUZZ_FLAGS=$(printf '%s\n' "${flags[@]}") TMPDIR=$scratch \
        "$out/bin/$crate" --exact "fuzz::$target" --nocapture --test-threads 1; } \
        </dev/null >"$folder/log" 2>&1 || status=$?
    awk -v target="$target" '
        $3 == "cov:" { edges = $4 }
        /number_of_executed_units/ { runs = $2 }
        /cpu_seconds/ { cpu = $2 + $3 }
        END { printf "%s: %d CPU seconds, %d executions, %d edges\n", target, cpu, runs, edges; exit !runs }
    ' "$folder/log" || status=1
    if find "$folder/findings" -type f | grep . || ((status)); then
        echo "$target failed; see $folder/log" >&2
        failed=1
    fi
}

case ${1:-} in
build) build; exit ;;
--built) shift ;;
[1-9]*) build ;;
*) sed -n 2,6p "$0" >&2; exit 2 ;;
esac
seconds=$1
shift
(($#)) || mapfile -t all < <(cut -d' ' -f1 <<<"$targets")
# In memory, since some targets write and sync files for every input.
scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT
failed=0
for target in "${all[@]}" "$@"; do
    row=$(grep "^$target " <<<"$targets") || { echo "there is no target $target" >&2; exit 2; }
    read -ra words <<<"$row"
    fuzz "${words[@]}"
done
exit "$failed"
