#!/usr/bin/env bash
# Runs the tests that need other programs or the recordings in ../shared/data, after installing
# those programs under target/tools. Whatever is missing fails the run; nothing is skipped.
# With --install, it only installs them.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh
# shellcheck source=tests/background.sh
source tests/background.sh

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
tests/install.sh --tools
[[ ${1:-} != --install ]] || exit 0

bin_dir=${CARGO_TARGET_DIR:-target}/debug
cargo test --workspace --locked --no-run --quiet
# The walk keeps one core busy for longer than all the steps beside it take.
in_background nice -n 5 "$python" -B tests/browser/walk.py --demo "$bin_dir/perstep"
tests/install.sh "$bin_dir"
# Power cuts need loop devices, which containers lack: tests/faults.sh runs them.
# tests/clickhouse.sh runs those that need ClickHouse.
PERSTEP_TEST_PYTHON=$python cargo test --workspace --locked -- --ignored --skip power:: --skip clickhouse::
"$python" -m unittest discover --start-directory tests/hardware
systemd/verify.sh "$bin_dir"
"$python" -B -m unittest discover --start-directory tests/browser
# The labs time real loops, so nothing may run beside them.
await_background
"$torch_python" -B tests/lab/run.py --causes
PYTHON=$torch_python tests/rhythm/run.sh --short
