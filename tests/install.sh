#!/usr/bin/env bash
# Installs perstep as its users do, away from the checkout. It needs root, to install the packages
# in a throwaway overlay of this machine's files, which it leaves as they are.
#
# Usage: tests/install.sh          builds the last commit with cargo install from a git URL, packages
#                                  it, and runs the demo from both
#        tests/install.sh BIN_DIR  checks only the packages of these binaries, without the demo
#        tests/install.sh --tools  only installs the programs that it needs
set -euo pipefail
bin_dir=${1:+$(realpath -- "$1")}
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
source tests/tools.sh

if ((EUID != 0)); then
    echo "tests/install.sh: run it as root" >&2
    exit 1
fi
need_debian rpmbuild rpm
need_debian ip iproute2
need_debian man man-db
need_debian zsh zsh
need_debian fish fish
need_debian systemd-sysusers systemd
[[ ${1:-} != --tools ]] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/bin" "$work/scratch"

if [[ -n $bin_dir ]]; then
    demo=no
    for name in perstep perstep-agent; do
        strip -o "$work/bin/$name" "$bin_dir/$name"
    done
else
    demo=yes
    git clone --quiet . "$work/repository"
    build_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    (
        cd "$work"
        cargo install --locked --git "file://$work/repository" --root . --target-dir "$build_dir" perstep perstep-agent
        rm -rf repository
        bin/perstep-agent --version
        bin/perstep demo --exit | tee demo.txt | grep -i simulated
    )
fi
systemd/package.sh "$work/bin" "$work/packages"
cp tests/install/packages.sh "$work/packages/check.sh"
cp docs/deployment.md "$work/packages"

for format in deb rpm; do
    unshare --mount --net --propagation private tests/install/overlay.sh "$work/scratch" "$work/packages" \
        bash check.sh "$format" "$demo"
    # The two formats hold the same binaries.
    demo=no
done
