#!/usr/bin/env bash
# Installs the linters and the programs that tests need, one at a time, since apt admits no more.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

tests/external.sh --install
need_clickhouse
need_debian shellcheck shellcheck
need_conda buf buf
"$python" -m pip install --quiet --disable-pip-version-check -r .ci/requirements.txt
