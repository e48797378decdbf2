# shellcheck shell=bash
# Installs the programs that tests and linters need. Source it from the root of the repository.

tools=$PWD/target/tools
python=$tools/python/bin/python
torch_python=${PERSTEP_TORCH_PYTHON:-$tools/torch/bin/python}

# from_debian PACKAGE...
from_debian() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    [[ -v apt_updated ]] || "${as_root[@]}" apt-get update -qq
    apt_updated=1
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# need_debian PROGRAM PACKAGE...
need_debian() {
    command -v "$1" >/dev/null || from_debian "${@:2}"
}

need_python() {
    need_debian python3 python3 python3-venv
    [[ -x $python ]] || python3 -m venv "$tools/python"
    # Without its dependencies, tpu-info cannot load libtpu.
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps -r tests/tpu_info/requirements.txt
    "$python" -m pip install --quiet --disable-pip-version-check -r tests/smtp/requirements.txt -r contrib/python/requirements.txt
}

# from_conda FOLDER PACKAGE...
from_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "install ${*:2}, or micromamba so that they can be installed from conda-forge" >&2
        return 1
    fi
    micromamba create --quiet -y -p "$tools/$1" -c conda-forge "${@:2}" || {
        echo "cannot install ${*:2} from conda-forge" >&2
        return 1
    }
}

# need_conda PROGRAM PACKAGE...
need_conda() {
    PATH=$PATH:$tools/$1/bin
    command -v "$1" >/dev/null || from_conda "$@"
}

# need_unpacked PROGRAM: Debian's package of that name is unpacked and not installed, which would
# start a service.
need_unpacked() {
    PATH=$PATH:$tools/$1/usr/bin:$tools/$1/usr/sbin
    if command -v "$1" >/dev/null; then
        return
    fi
    mkdir -p "$tools/$1"
    (
        cd "$tools/$1" || exit
        apt-get download -qq "$1" || { apt-get update -qq && apt-get download -qq "$1"; }
        dpkg -x "$1"_*.deb .
    )
}

need_prometheus() {
    need_unpacked prometheus
    # Later releases of Debian give promtool a package of its own.
    need_unpacked promtool
}

need_clickhouse() {
    need_debian java default-jre-headless
    need_debian openssl openssl
    # These hold libraries, and no service.
    if ! dpkg -s clickhouse-common libpcre3 libzookeeper-java >/dev/null 2>&1; then
        from_debian clickhouse-common libpcre3 libzookeeper-java
    fi
    need_unpacked clickhouse-server
    need_python
    # chdb asks for pandas and pyarrow, which only its data frames need.
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps -r tests/clickhouse/requirements.txt
}

need_torch() {
    [[ -x $torch_python ]] || from_conda torch python=3.12 pytorch-cpu
}
