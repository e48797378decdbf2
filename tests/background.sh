# shellcheck shell=bash
# Runs steps beside the script that sources this. Their output is shown whole, once they have ended.

background_logs=$(mktemp -d)
declare -A background_steps=()

# in_background PROGRAM ARGUMENT...
in_background() {
    local log
    log=$(mktemp -p "$background_logs")
    echo "== $*" >"$log"
    # A script's background jobs would otherwise ignore Ctrl-C, and so would all that they start.
    env --default-signal=INT,QUIT "$@" </dev/null >>"$log" 2>&1 &
    background_steps[$!]=$log
}

# Waits for every step, and fails if any did.
await_background() {
    local pid status=0
    for pid in "${!background_steps[@]}"; do
        wait "$pid" || {
            status=$?
            echo "== failed with status $status" >>"${background_steps[$pid]}"
        }
        cat "${background_steps[$pid]}"
    done
    background_steps=()
    return "$status"
}

# No step outlives the script, and no failure is lost, wherever the script ends.
end_background() {
    local status=$?
    await_background || status=$?
    rm -rf "$background_logs"
    exit "$status"
}
trap end_background EXIT
