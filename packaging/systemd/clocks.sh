#!/bin/sh
# Switch the CPU, NPU and memory to the performance governor, or back to what they had.
# The kernel's thermal throttling still applies.
set -eu

root=${RKAGENT_TEST_ROOT:-}
saved=$root/run/rkagent-clocks/governors

pin() {
    mkdir -p "${saved%/*}"
    touch "$saved"
    for node in "$root"/sys/devices/system/cpu/cpufreq/policy*/scaling_governor \
        "$root"/sys/class/devfreq/*npu*/governor "$root"/sys/class/devfreq/dmc/governor; do
        # An offline CPU's policy exists, but cannot be read.
        governor=$(cat "$node" 2>/dev/null) || continue
        if echo performance >"$node"; then
            # A second pin must not save "performance" over the original.
            grep -qF " $node" "$saved" || echo "$governor $node" >>"$saved"
            echo "$node: $governor -> performance"
        else
            echo "$node refuses the performance governor, and stays at $governor" >&2
        fi
    done
    if [ ! -s "$saved" ]; then
        echo "No CPU, NPU or memory clock could be pinned. This needs root, and a board." >&2
        exit 1
    fi
}

restore() {
    [ -f "$saved" ] || return 0
    while read -r governor node; do
        echo "$governor" >"$node" || echo "$node refuses to go back to $governor" >&2
    done <"$saved"
    rm "$saved"
}

case ${1:-} in
pin) pin ;;
restore) restore ;;
*)
    echo "usage: $0 pin|restore" >&2
    exit 2
    ;;
esac
