#!/usr/bin/env bash
# Runs the tests that need other programs or the recordings in ../shared/data, after installing
# those programs under target/tools. Whatever is missing fails the run; nothing is skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

if [[ ! -d ../shared/data ]]; then
    echo "tests/external.sh: the recordings are not in ../shared/data" >&2
    exit 1
fi
need_python
need_conda grpcurl grpcurl
need_conda kube-apiserver kubernetes-server etcd
need_conda kubectl kubernetes-client
need_prometheus
need_unpacked victoria-metrics
need_torch
need_debian chromium chromium
need_debian curl curl
need_debian openssl openssl
need_debian systemd-analyze systemd

# Power cuts need loop devices, which containers lack: tests/faults.sh runs them.
# tests/clickhouse.sh runs those that need ClickHouse.
PERSTEP_TEST_PYTHON=$python cargo test --workspace --locked -- --ignored --skip power:: --skip clickhouse::
"$python" -m unittest discover --start-directory tests/hardware
systemd/verify.sh "${CARGO_TARGET_DIR:-target}/debug"
tests/install.sh "${CARGO_TARGET_DIR:-target}/debug"
"$python" -B -m unittest discover --start-directory tests/browser
"$python" -B tests/browser/walk.py --demo "${CARGO_TARGET_DIR:-target}/debug/perstep"
"$torch_python" -B tests/lab/run.py --causes
PYTHON=$torch_python tests/rhythm/run.sh --short
