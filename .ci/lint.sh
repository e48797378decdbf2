#!/usr/bin/env bash
# The linters and type checkers, after .ci/install.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
"$python" -m ruff check contrib tests
"$python" -m ruff format --check contrib tests
# The scripts of each folder import one another by plain names, which repeat between folders.
for folder in $(git ls-files '*.py' | xargs dirname | sort -u); do
    git ls-files -z "$folder/*.py" | grep -zv /test_ |
        MYPYPATH=$folder:tests/lab xargs -0 "$python" -m mypy --config-file .ci/mypy.ini
done
tests/contracts.sh
# Last, so that a `cargo test` which began with this script has passed Cargo's lock by now.
cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
