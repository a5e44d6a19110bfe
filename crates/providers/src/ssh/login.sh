# shellcheck shell=sh disable=SC2016,SC2086
# Runs as the user who logged in: says what the host is, and becomes root.
# Only `read` takes input here, since it never reads past its line.
set -f
say() { printf 'skeg-bootstrap: %s\n' "$*"; }
# Root passes over other lines, so that a password which sudo did not ask for is never run.
root='echo "skeg-bootstrap: root"; while read -r word script; do [ "$word" != skeg-run ] || eval "$(printf %b "$script")"; done'
export LC_ALL=C PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin"

say host "$(uname -m)" "$(getconf GNU_LIBC_VERSION 2>/dev/null)"
[ "$(id -u)" != 0 ] || exec /bin/sh -c "$root"
command -v sudo >/dev/null || { say no-sudo && exit; }
why=$(sudo -n /bin/sh -c : 2>&1 </dev/null) && exec sudo -n /bin/sh -c "$root"
say password $why
IFS= read -r password || exit
# Tried with nothing after it, a wrong password fails instead of waiting for a second try.
why=$(printf '%s\n' "$password" | sudo -k -S -p '' /bin/sh -c : 2>&1) && exec sudo -k -S -p '' /bin/sh -c "$root"
say refused $why
