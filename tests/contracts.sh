#!/usr/bin/env bash
# Lints the API and the store's records, and fails on a change that would break a client or a store.
# With --accept, the contracts that pass become the baseline, so that what was added is held too.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

baseline=tests/formats/contracts.binpb
need_conda buf buf
buf lint
# As one image, like the baseline: buf would compare each module alone with the whole.
buf build --output - | buf breaking - --against "$baseline"
if [[ ${1:-} == --accept ]]; then
    buf build --exclude-source-info --output "$baseline"
fi
