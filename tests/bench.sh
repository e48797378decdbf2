#!/usr/bin/env bash
# Measures perstep beside its peers, on loopback and with the same input. docs/performance.md
# describes each benchmark. Usage: tests/bench.sh [--check] [NAME...]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

need_python
"$python" -m pip install --quiet --disable-pip-version-check -r tests/bench/requirements.txt
need_debian /usr/bin/time time
need_unpacked victoria-metrics
need_clickhouse
cargo build --release --workspace --locked --features perstep/seed
PATH=$tools/python/bin:$PATH
exec "$python" -B tests/bench/run.py --build "${CARGO_TARGET_DIR:-target}/release" "$@"
