#!/usr/bin/env bash
# Installs, uses, upgrades and removes the packages in the working directory. tests/install.sh runs
# it under a throwaway root. Usage: packages.sh deb|rpm yes|no, the last for running the demo.
set -euo pipefail
trap 'echo "the $1 packages fail: $BASH_COMMAND" >&2' ERR
[[ $PWD == /packages ]]
declare -A configs=([perstep]=advisor.toml [perstep-agent]=agent.toml)

if [[ $1 == deb ]]; then
    # Slim images tell dpkg to leave out manuals.
    install=(dpkg --path-include='*' --no-triggers --install ./*.deb)
    remove=(dpkg --no-triggers --purge "${!configs[@]}")
    needs() { dpkg-query --show --showformat='${Depends}' "$1"; }
    zsh_folder=vendor-completions
else
    # rpm knows nothing of what dpkg installed.
    install=(rpm --upgrade --replacepkgs --nodeps ./*.rpm)
    remove=(rpm --erase "${!configs[@]}")
    needs() { rpm --query --requires "$1"; }
    zsh_folder=site-functions
    # This round also tries a machine without systemd-sysusers.
    rm /usr/bin/systemd-sysusers
fi

# No systemd runs here, so a stand-in writes down what it is asked.
mkdir -p /run/systemd/system
rm -f /usr/bin/systemctl
printf '#!/bin/sh\necho "$*" >>/run/asked\n' >/usr/bin/systemctl
chmod +x /usr/bin/systemctl

"${install[@]}"
for name in "${!configs[@]}"; do
    runuser -u "$name" -g "$name" -- "$name" --version
    glibc=$(needs "$name" | grep -oP '(libc6 \(|glibc )>= \K[0-9.]+')
    grep -qaF "GLIBC_$glibc" "/usr/bin/$name"
    grep -q "^ExecStart=/usr/bin/$name .*/etc/perstep/${configs[$name]}$" "/usr/lib/systemd/system/$name.service"
    [[ $(bash -c "source /usr/share/bash-completion/completions/$name
        COMP_WORDS=($name --vers) COMP_CWORD=1
        \$(complete -p $name | grep -oP -- '-F \K\S+') $name --vers $name && echo \$COMPREPLY") == --version ]]
    [[ $(fish -c "complete -C '$name --vers'") == --version* ]]
    zsh -n "/usr/share/zsh/$zsh_folder/_$name"
    echo "# mine" >>"/etc/perstep/${configs[$name]}"
    install -d -o "$name" "/var/lib/$name"
done
[[ $(man -l /usr/share/man/man1/perstep-serve.1.gz) == *--data-dir* ]]
[[ $(man -l /usr/share/man/man1/perstep-agent.1.gz) == *--state-dir* ]]

# Becomes a daemon, with the command, the user and the capability to read that its unit gives it.
as_unit() {
    local unit=/usr/lib/systemd/system/$1.service command caps=-all
    read -ra command < <(sed -n 's/^ExecStart=//p' "$unit")
    if grep -q '^AmbientCapabilities=.*CAP_DAC_READ_SEARCH' "$unit"; then
        caps=+dac_read_search
    fi
    XDG_STATE_HOME=/var/lib exec timeout 60 setpriv --reuid "$1" --regid "$1" --clear-groups \
        --inh-caps "$caps" --ambient-caps "$caps" "${command[@]}"
}

# Each daemon starts with no settings, and leaves its data where the manual says.
start_and_stop() {
    local said
    as_unit "$1" 2>/run/said &
    until [[ -e /var/lib/$1/$2 ]]; do
        said=$(</run/said)
        kill -0 $! || { echo "$said" >&2 && return 1; }
        sleep 0.2
    done
    kill $!
    wait $!
}
: >/run/said
start_and_stop perstep FORMAT
start_and_stop perstep-agent spool/FORMAT

# The manual's own commands secure a fleet of one node. This root has only a loopback network.
manual() {
    sed -n '/^## From packages/,/^###/s/^sudo //p' deployment.md | grep -v '^apt ' | sed 's/ADVISOR/127.0.0.2/'
}
manual | grep -v '^perstep nodes' | bash -e >/run/said
grep -qx "enable --now perstep-agent" /run/asked
as_unit perstep &
advisor=$!
as_unit perstep-agent &
until [[ $(manual | grep '^perstep nodes' | bash -e 2>/dev/null) == *"$HOSTNAME"* ]]; do
    kill -0 $advisor $!
    sleep 1
done
[[ $(perstep nodes 2>&1 || true) == *"requires TLS"* ]]
kill $advisor $!
wait $advisor $!

if [[ $2 == yes ]]; then
    perstep demo --exit | tee /run/demo.txt | grep -i simulated
fi

: >/run/asked
"${install[@]}"
for name in "${!configs[@]}"; do
    grep -qx "# mine" "/etc/perstep/${configs[$name]}"
    grep -qx "try-restart $name.service" /run/asked
done
[[ $(</run/asked) != *disable* ]]

"${remove[@]}"
for name in "${!configs[@]}"; do
    [[ ! -e /usr/bin/$name ]]
    grep -qx "stop $name.service" /run/asked
    grep -q "disable $name.service" /run/asked
done
[[ -e /var/lib/perstep/FORMAT && -e /var/lib/perstep-agent/spool/FORMAT ]]
echo "the $1 packages install, run, upgrade and go"
