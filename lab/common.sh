# shellcheck shell=bash
# What the lab's scripts share.
lab=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export SKEG_LAB=${SKEG_LAB:-/var/tmp/skeg-lab}
export SKEG_CACHE=$SKEG_LAB/skeg SKEG_SOURCE=packages

die() {
  echo "error: $*" >&2
  exit 1
}

# eventually SECONDS WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what"
    sleep "${poll:-0.05}"
  done
}

# in_parallel FUNCTION ARGUMENT...: calls it once for each argument, and fails if any call does.
in_parallel() {
  local argument job jobs=()
  for argument in "${@:2}"; do
    "$1" "$argument" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

# cluster_file NAME local|ssh CONTROL_PLANES WORKERS VERSION
cluster_file() {
  local provider='local: {}' planes="replicas: $3" workers="replicas: $4" hosts
  if [ "$2" = ssh ]; then
    read -ra hosts <<<"$LAB_HOSTS"
    local IFS=,
    provider="ssh: {user: ops, identityFile: $LAB_DIR/key, knownHostsFile: $LAB_DIR/known_hosts}"
    planes="hosts: [${hosts[*]:0:$3}], virtualIP: 10.77.0.100" workers="hosts: [${hosts[*]:$3:$4}]"
  fi
  cat <<END
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata: {name: $1}
spec:
  version: $5
  artifacts: {source: packages, images: [$SKEG_LAB/busybox/image.tar]}
  provider: {$provider}
  controlPlane: {$planes}
END
  [ "$4" = 0 ] || echo "  workers: [{name: general, $workers}]"
}

kubectl() { "$SKEG_LAB/tools/bin/kubectl" "$@"; }

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$* failed: $(tail -n 20 <<<"$output")"
}

start_clock() {
  sync
  started=$EPOCHREALTIME
}

# stop_clock_when_usable KUBECONFIG NODES: prints the seconds since start_clock.
stop_clock_when_usable() {
  "$lab/usable" "$1" "$2"
  awk -v from="$started" -v to="$EPOCHREALTIME" 'BEGIN {printf "%.1f\n", to - from}'
}
