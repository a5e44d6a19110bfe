# shellcheck shell=sh
# Runs as root: serves from the installed skeg, or else from a copy that lasts as long as the connection.
# Arguments: the program's folder, then the size and path of each of its files.
set -e
say() { printf 'skeg-bootstrap: %s\n' "$*"; }
cd /

if [ -s "$1/bin/skeg" ] && "$1/bin/skeg" node protocol >/dev/null 2>&1 </dev/null; then
  say serving
  exec "$1/bin/skeg" node serve
fi
shift

copy=
trap '[ -z "$copy" ] || rm -rf "$copy"' EXIT
trap 'exit 1' HUP INT PIPE TERM
for parent in /tmp /var/tmp /dev/shm /opt /; do
  copy=$(mktemp -d "$parent/skeg.XXXXXXXX" 2>/dev/null) || continue
  # Nothing is executable where the mount says noexec.
  if touch "$copy/probe" && chmod +x "$copy/probe" && [ -x "$copy/probe" ]; then rm "$copy/probe" && break; fi
  rm -rf "$copy"
  copy=
done
[ -n "$copy" ] || { echo 'no temporary folder allows programs to run' >&2 && exit 1; }

say send
while [ $# -gt 0 ]; do
  mkdir -p "$(dirname "$copy/$2")"
  dd of="$copy/$2" bs=256k count="$1" iflag=count_bytes,fullblock status=none
  [ "$(wc -c <"$copy/$2")" -eq "$1" ]
  chmod +x "$copy/$2"
  shift 2
done
say serving
"$copy/bin/skeg" node serve
exit
