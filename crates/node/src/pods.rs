//! Ending pods and their shims. They are told by cgroup, executable and folder, never by name.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use skeg_protocol::{ProgramName, paths};

use crate::eventually;
use crate::process::Process;

/// The top of every pod's cgroup, under the cgroupfs driver and under systemd's.
pub const CGROUPS: [&str; 2] = ["kubepods", "kubepods.slice"];
const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
/// Kubernetes' own default.
const GRACE: Duration = Duration::from_secs(30);
const DYING: Duration = Duration::from_secs(60);

/// Only the top counts: further down, such a cgroup belongs to a cluster nested in this host.
fn in_pod_cgroup(cgroups: &str) -> bool {
    let mut paths = cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.any(|path| path.split('/').nth(1).is_some_and(|top| CGROUPS.contains(&top)))
}

fn is_in_pod(process: &Process) -> bool {
    process.id != std::process::id() && in_pod_cgroup(&process.read("cgroup"))
}

fn is_shim(process: &Process) -> bool {
    let prefix = format!("{}/{}-", paths::PROGRAMS, ProgramName::Containerd);
    // A shim from before an adoption is another containerd's program, and works in the folder of its pod.
    let is_inherited = || process.link("cwd").is_some_and(|folder| folder.starts_with(TASKS));
    (process.link("exe").is_some_and(|executable| executable.to_string_lossy().starts_with(&prefix)) || is_inherited())
        && process.link("ns/pid") == Path::new("/proc/self/ns/pid").read_link().ok()
}

/// Asks every container to end, and gives those that can hear that some time.
pub async fn ask_to_end() {
    let parent = |process: Process| process.status("PPid")?.parse::<u32>().ok();
    let members: Vec<_> = Process::all().into_iter().filter(is_in_pod).map(|member| (member, parent(member))).collect();
    let ids: BTreeSet<_> = members.iter().map(|(member, _)| Some(member.id)).collect();
    let parents: BTreeSet<_> = members.iter().map(|(_, parent)| *parent).collect();
    let mut awaited = Vec::new();
    for (first, _) in members.iter().filter(|(_, parent)| !ids.contains(parent)) {
        // A container's first process ignores signals unless it handles them, or awaits them for its children.
        if first.handles(Signal::TERM) || parents.contains(&Some(first.id)) {
            awaited.push(*first);
        }
        first.signal(Signal::TERM);
    }
    eventually(GRACE, || async { !awaited.iter().any(|process| process.is_alive()) }).await;
}

/// containerd must have stopped.
pub async fn kill() -> Result<()> {
    let kill_all = || {
        let left: Vec<_> =
            Process::all().into_iter().filter(|process| is_in_pod(process) || is_shim(process)).collect();
        left.iter().for_each(|process| process.signal(Signal::KILL));
        left.iter().map(|process| format!("{} ({})", process.id, process.read("comm"))).collect::<Vec<_>>()
    };
    let ended = eventually(DYING, || async { kill_all().is_empty() }).await;
    ensure!(ended, "processes of pods outlived SIGKILL by {DYING:?}: {}", kill_all().join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_hosts_own_pods_count() {
        assert!(in_pod_cgroup("0::/kubepods.slice/kubepods-burstable.slice/cri-containerd-1.scope"));
        assert!(in_pod_cgroup("1:name=systemd:/\n4:memory:/kubepods/besteffort/pod1/2"));
        assert!(!in_pod_cgroup("0::/system.slice/docker-1.scope/kubepods/pod1"));
        assert!(!in_pod_cgroup("0::/kubepods-of-mine"));
    }
}
