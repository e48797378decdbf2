#!/usr/bin/env bash
# Runs the ClickHouse store's tests, on servers that it installs under target/tools and starts on
# loopback. docs/clickhouse.md describes them.
# Usage: tests/clickhouse.sh [--long]
#        tests/clickhouse.sh serve [--layout 2x2|1x3|single|chdb] [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

need_clickhouse >&2
if [[ ${1-} == serve ]]; then
    exec "$python" -B tests/clickhouse/serve.py "${@:2}"
fi
exec "$python" -B tests/clickhouse/run.py "$@"
