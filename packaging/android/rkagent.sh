#!/system/bin/sh
# `rkagent` on the bundled Python. Paths are relative, so that a copy in /data/local/tmp works too.
root="${0%/*}/.."
# Only so that `rkagent doctor` finds librkllmrt.so there.
export LD_LIBRARY_PATH="$root/rkllm/so"
exec "$root/bin/rkllm_server" --library-path "$root/rkllm/so" \
    "$root/rkllm/python3.11" -X utf8 -B -m rkagent_server.cli.client "$@"
