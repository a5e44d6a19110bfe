//! What one node shows of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use skeg_plan::Health;
use skeg_protocol::calls::{Disk, Examination, Examine};
use skeg_protocol::{Connection, ServiceState};
use skeg_render::Member;
use skeg_spec::{Component, Plugin};

use super::{Area, Finding, mebibytes};
use crate::machines::{Seen, Sight};
use crate::run::Run;
use crate::survey::{LARGEST_CLOCK_OFFSET, Survey, health};
use crate::verify::last_lines;

const DNS_DEADLINE: Duration = Duration::from_secs(3);
const EXAMINE_DEADLINE: Duration = Duration::from_secs(30);
/// In milliseconds. The offset is measured across a connection, so it is not much finer than this.
const NOTABLE_CLOCK_OFFSET: i64 = 10_000;
const FULL_DISK: u64 = 256 << 20;
/// Kubelets begin to evict pods at 10% or, on a large disk, at 5 GiB.
const LOW_DISK: (u64, u64) = (15, 8 << 30);

pub(super) async fn examine(run: &Run<'_>, survey: &Survey, member: &Member) -> Vec<Finding> {
    let name = survey.record.name();
    let findings = match &survey.roster.sights[&member.name] {
        Sight::Absent => vec![Area::Host.problem("the machine is gone", "`skeg apply` makes it again")],
        Sight::Off => vec![Area::Host.problem("the machine is off", format!("run `skeg start {name}`"))],
        Sight::Unusable(why) => vec![out_of_reach(why)],
        Sight::Up(_) if survey.is_blank(&member.name) => {
            vec![Area::Host.problem("nothing is installed on it", "`skeg apply` makes it a node")]
        }
        Sight::Up(seen) => {
            let asking = tokio::time::timeout(EXAMINE_DEADLINE, ask(run, survey, member, seen)).await;
            let asked = asking.unwrap_or_else(|_| Err(anyhow::anyhow!("it stopped answering")));
            asked.unwrap_or_else(|error| vec![out_of_reach(&format!("{error:#}"))])
        }
    };
    findings.into_iter().map(|finding| finding.on(&member.name)).collect()
}

fn out_of_reach(why: &str) -> Finding {
    Area::Host.problem(why, "bring the host back, or take it out of the cluster file and run `skeg apply`")
}

async fn ask(run: &Run<'_>, survey: &Survey, member: &Member, seen: &Seen) -> Result<Vec<Finding>> {
    let connection = run.machines.connect(&survey.record.machine(member)).await?;
    let unit = |component| unit(survey, member, seen, &connection, component);
    let units = join_all(skeg_render::components(survey.record.spec(), member.role).map(unit));
    let (units, examination, dns) = tokio::join!(units, connection.call(Examine), dns(survey, &connection));
    let examination = examination?;
    let mut disks = BTreeSet::new();
    let disks = examination.disks.iter().filter(|disk| disks.insert(disk.id)).filter_map(disk);
    let wants_reboot = seen.observation.facts.reboot_wanted.then(|| {
        let remedy = format!("run `skeg reboot {} --if-needed`", survey.record.name());
        Area::Host.warning("its operating system asks for a reboot", remedy)
    });
    let others = [clock(seen.clock_offset), wants_reboot, routes(survey, member, &examination), dns];
    Ok(disks.chain(units.into_iter().chain(others).flatten()).collect())
}

async fn unit(
    survey: &Survey,
    member: &Member,
    seen: &Seen,
    connection: &Connection,
    component: Component,
) -> Option<Finding> {
    let (cluster, observation) = (survey.record.name(), &seen.observation);
    let Some(state @ ServiceState { restarts, .. }) = observation.services.get(&component) else {
        return Some(Area::Units.problem(format!("{component} is not installed"), "run `skeg apply`"));
    };
    let logs = format!("`skeg logs {cluster} {} -c {component}`", member.name);
    Some(match health(state, observation.facts.clock) {
        Health::Healthy if state.fingerprint.is_none() => Area::Units.warning(
            format!("the files of {component} are not as skeg wrote them"),
            "move any change of yours into the cluster file, since `skeg apply` puts them back",
        ),
        Health::Healthy if *restarts >= 3 => {
            Area::Units.warning(format!("{component} has died {restarts} times"), format!("look for why in {logs}"))
        }
        Health::Healthy => return None,
        Health::Stopped => {
            Area::Units.problem(format!("{component} is stopped"), format!("run `skeg start {cluster}`"))
        }
        health => Area::Units.problem(
            format!(
                "{component} is {health}; its log ends: {:.300}",
                last_lines(connection, component, 1).await.trim()
            ),
            format!("mend what is listed above it first; then see {logs}, and run `skeg apply`"),
        ),
    })
}

fn disk(Disk { path, size, free, inodes, free_inodes, .. }: &Disk) -> Option<Finding> {
    let what = format!("the disk of {path} has {} free of {}", mebibytes(*free), mebibytes(*size));
    let remedy = "free some space or enlarge the disk; etcd stops on a full one, and the kubelet evicts pods before";
    // Some file systems have no fixed number of inodes, and report none.
    if free_inodes * 20 < *inodes {
        Some(Area::Disk.problem(format!("the disk of {path} has {free_inodes} inodes free"), "delete small files"))
    } else if *free < FULL_DISK {
        Some(Area::Disk.problem(what, remedy))
    } else {
        (*free < (size / 100 * LOW_DISK.0).min(LOW_DISK.1)).then(|| Area::Disk.warning(what, remedy))
    }
}

fn clock(offset: i64) -> Option<Finding> {
    let side = if offset < 0 { "behind" } else { "ahead of" };
    let what = format!("its clock is {} s {side} this machine's", offset.abs() / 1000);
    let remedy = "turn on time synchronization, there or here";
    match offset.abs() {
        ..NOTABLE_CLOCK_OFFSET => None,
        NOTABLE_CLOCK_OFFSET..=LARGEST_CLOCK_OFFSET => Some(Area::Clock.warning(what, remedy)),
        _ => Some(Area::Clock.problem(what, remedy)),
    }
}

fn routes(survey: &Survey, member: &Member, examination: &Examination) -> Option<Finding> {
    let spec = survey.record.spec();
    let is_routed = |peer: &Member| {
        let ranges = peer.node_object(spec).map(|object| object.pod_ranges).unwrap_or_default();
        ranges.iter().all(|range| examination.routes.contains(range))
    };
    let peers = survey.record.members.iter().filter(|peer| peer.name != member.name && !is_routed(peer));
    let unrouted: Vec<_> = peers.map(|peer| format!("`{}`", peer.name)).collect();
    (spec.network.plugin == Plugin::Builtin && !unrouted.is_empty()).then(|| {
        Area::Routes.problem(
            format!("it has no route to the pods of {:.300}", unrouted.join(", ")),
            "its agent makes these from the API's Nodes; see that it runs, and that nothing else deletes routes",
        )
    })
}

async fn dns(survey: &Survey, connection: &Connection) -> Option<Finding> {
    let call = crate::verify::dns_question(survey.record.spec(), DNS_DEADLINE)?;
    let error = connection.call(call).await.err()?;
    let remedy = "see `kubectl -n kube-system get pods -l k8s-app=kube-dns`; if those run, see kube-proxy's log, and \
        that the network lets pods' addresses and VXLAN pass between nodes";
    Some(Area::Dns.problem(format!("{error:#}"), remedy))
}
