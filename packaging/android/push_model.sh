#!/bin/sh
# Push a model and the tokenizer beside it to a board, check their hashes, and select the model.
# It needs `adb root`. With several devices attached, set ANDROID_SERIAL.
set -eu

data=/data/vendor/rkllm

fail() {
    printf 'push_model.sh: %s\n' "$1" >&2
    exit 1
}

# adb joins its arguments into a line for the device's shell, and may answer with CRLF.
on_device() {
    answer=$(adb shell "$1" </dev/null) || return 1
    printf %s "$answer" | tr -d '\r'
}

local_hash() {
    if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1" | cut -c 1-64
}

device_hash() {
    on_device "sha256sum $1 2>/dev/null" | cut -c 1-64
}

push() {
    target=$folder/${1##*/}
    hash=$(local_hash "$1")
    if [ "$(device_hash "$target")" = "$hash" ]; then
        echo "$target is up to date"
        return
    fi
    # Under another name first, so that a bad copy never replaces a good one.
    if ! adb push "$1" "$target.partial"; then
        on_device "rm -f $target.partial" || true
        fail "could not push $1. Is /data full, or the cable loose?"
    fi
    if [ "$(device_hash "$target.partial")" != "$hash" ]; then
        on_device "rm -f $target.partial" || true
        fail "the SHA-256 of ${1##*/} differs on the device. The copy was deleted: try again."
    fi
    on_device "mv $target.partial $target"
    echo "$target: SHA-256 $hash"
}

case $#:${1:-} in
1:-*) false ;;
1:*) model=$1 ;;
*) false ;;
esac || {
    echo "usage: $0 MODEL.rkllm" >&2
    exit 2
}
name=${model##*/}
[ -f "$model" ] || fail "there is no file $model"
case $name in
.* | *[!A-Za-z0-9._+-]*) fail "rename the file: use only letters, digits and . _ + -" ;;
esac

# A folder each, so that no model picks up the tokenizer of another. A property holds 91 bytes at
# most, so the folder's name is short: a hash of the model's.
folder=$data/$(printf %s "$name" | local_hash /dev/stdin | cut -c 1-6)
path=$folder/$name
[ ${#path} -le 91 ] ||
    fail "shorten the name by $((${#path} - 91)) characters: Android's properties are short"

command -v adb >/dev/null || fail "adb is not on PATH"
adb root >/dev/null || fail "adb root failed. Attach one board, with a userdebug build."
adb wait-for-device
[ "$(on_device 'id -u')" = 0 ] || fail "adb is not root. This needs a userdebug or eng build."
on_device "test -d $data/cache" || fail "$data is missing, so this image lacks the vendor module"

on_device "mkdir -p $folder"
push "$model"
for companion in tokenizer.json tokenizer_config.json chat_template.jinja chat_template.json; do
    if [ -f "$(dirname "$model")/$companion" ]; then
        push "$(dirname "$model")/$companion"
    fi
done
on_device "chown -R root:vendor_rkllm $folder && chmod 750 $folder && chmod 640 $folder/*"
on_device "restorecon -R $folder" >/dev/null
# init copies this to vendor.rkllm.model_path, now and at each boot, and restarts the service.
on_device "setprop persist.vendor.rkllm.model_path $path"

echo "Selected $path"
if [ "$(on_device 'getprop persist.vendor.rkllm.server.enable')" != 1 ]; then
    echo "Start the service with: adb shell setprop persist.vendor.rkllm.server.enable 1"
fi
echo "The first load can take several minutes. Follow it with: adb logcat -s rkllm_server"
