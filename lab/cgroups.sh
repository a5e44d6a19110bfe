# shellcheck shell=bash
# A lab's cgroups, on either version. LAB_CGROUPS names its folder in each hierarchy, below that of its caller.

cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Prints `FOLDER CONTROLLERS PATH` for each hierarchy of this process.
hierarchies() {
  local controllers path folder
  while IFS=: read -r _ controllers path; do
    folder=/sys/fs/cgroup/${controllers#name=}
    [ -n "$controllers" ] || cgroup_v2 || folder+=unified
    [ ! -d "$folder" ] || echo "$folder ${controllers:-cgroup2} $path"
  done </proc/self/cgroup
}

make_cgroup() {
  mkdir -p "$1"
  if cgroup_v2; then
    sed 's/[^ ]\+/+&/g' "$1/../cgroup.controllers" >"$1/../cgroup.subtree_control"
  elif [ -e "$1/cpuset.cpus" ]; then
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

make_lab_cgroups() {
  local folder path
  export LAB_CGROUPS=
  while read -r folder _ path; do
    if cgroup_v2; then
      # Version 2 hands no controller down from a cgroup that has processes of its own.
      mkdir -p "$folder$path/outside" && echo $$ >"$folder$path/outside/cgroup.procs"
    fi
    make_cgroup "$folder$path/$1"
    LAB_CGROUPS+=" $folder$path/$1"
  done <<<"$(hierarchies)"
}

# weigh_lab HOSTS: by default a whole lab gets no more of a busy processor than one process beside it.
weigh_lab() {
  local parent
  for parent in $LAB_CGROUPS; do
    [ ! -e "$parent/cpu.shares" ] || echo $((1024 + 512 * $1)) >"$parent/cpu.shares"
  done
}

join_cgroup() {
  local parent
  for parent in $LAB_CGROUPS; do
    make_cgroup "$parent/$1"
    echo $$ >"$parent/$1/cgroup.procs"
  done
}

# remove_cgroup [NAME]: ends its processes too.
remove_cgroup() {
  local parent
  for parent in $LAB_CGROUPS; do
    eventually 120 "the cgroup $parent/${1:-} to empty" empty_and_delete "$parent/${1:-}"
  done
}

empty_and_delete() {
  [ -d "$1" ] || return 0
  find "$1" -name cgroup.procs -exec cat {} + | grep -vx 0 | xargs -r kill -KILL || true
  find "$1" -depth -type d -delete
}

# Mounts the hierarchies of this process's cgroup namespace below the current folder.
mount_cgroups() {
  local folder controllers
  cgroup_v2 || mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  while read -r folder controllers _; do
    mkdir -p ".$folder"
    case $controllers in
      cgroup2) mount -t cgroup2 cgroup2 ".$folder" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup ".$folder" ;;
      *) mount -t cgroup -o "$controllers" cgroup ".$folder" ;;
    esac
  done <<<"$(hierarchies)"
}
