//! etcd's quorum, members, alarms and size.

use futures::future::join_all;
use skeg_spec::{Component, Role};

use super::{Area, Finding, mebibytes};
use crate::etcd_storage::{MemberStatus, quota};
use crate::survey::Survey;

/// Less than this is not worth a defragmentation.
const NOTABLE_WASTE: u64 = 100 << 20;

pub(super) async fn examine(survey: &Survey) -> Vec<Finding> {
    let (record, control_plane) = (&survey.record, &survey.control_plane);
    if record.spec().control_plane.external_etcd.is_some() {
        return Vec::new();
    }
    if let Some(hosted) = &survey.hosted {
        let mut findings = Vec::new();
        for pod in hosted.statuses() {
            let machine = skeg_providers::Machine { name: pod.name, ..Default::default() };
            let finding = match pod.state {
                "ready" => control_plane.etcd_status(&machine).await.ok().and_then(|status| size(survey, &status)),
                state => Some(Area::Etcd.problem(pod.problem.unwrap_or(format!("it is {state}")), "run `skeg apply`")),
            };
            findings.extend(finding.map(|finding| finding.on(&machine.name)));
        }
        return findings;
    }
    let runs_etcd = |name: &str| {
        let state = survey.seen(name).and_then(|seen| seen.observation.services.get(&Component::Etcd));
        state.is_some_and(|state| state.started.is_some())
    };
    let size = async |node: &skeg_providers::Machine| {
        size(survey, &control_plane.etcd_status(node).await.ok()?).map(|finding| finding.on(&node.name))
    };
    let sizes = join_all(control_plane.nodes.iter().filter(|node| runs_etcd(&node.name)).map(size)).await;
    sizes.into_iter().flatten().chain(membership(survey)).collect()
}

fn membership(survey: &Survey) -> Vec<Finding> {
    let Some(members) = &survey.view.etcd else { return vec![no_quorum(survey)] };
    let mut findings = Vec::new();
    for member in members {
        match &member.node {
            None => findings.push(
                Area::Etcd.problem(format!("etcd's member {:x} is on no node", member.id), "`skeg apply` removes it"),
            ),
            Some(node) if member.learner => {
                findings.push(Area::Etcd.warning("its etcd member is a learner", "`skeg apply` promotes it").on(node));
            }
            Some(node) if !member.healthy => findings.push(
                Area::Etcd
                    .problem("its etcd member is down", "take no other control plane down until it is back")
                    .on(node),
            ),
            Some(_) => {}
        }
    }
    let outside = survey.record.control_planes().map(|member| &member.name);
    let outside = outside.filter(|&name| members.iter().all(|member| member.node.as_ref() != Some(name)));
    findings.extend(outside.map(|name| Area::Etcd.problem("it is not in etcd", "`skeg apply` adds it").on(name)));
    findings
}

fn no_quorum(survey: &Survey) -> Finding {
    let with_data =
        survey.working().filter(|(member, seen)| member.role == Role::ControlPlane && seen.observation.etcd_data);
    let remedy = match with_data.map(|(member, _)| &member.name).next() {
        Some(node) => format!(
            "bring a majority of the control planes back; if they are lost for good, \
             run `skeg restore -f FILE --from-member {node}`"
        ),
        None => "bring the control planes back, or run `skeg restore` with a backup".into(),
    };
    Area::Etcd.problem("etcd has no quorum", remedy)
}

fn size(survey: &Survey, status: &MemberStatus) -> Option<Finding> {
    let (quota, size, in_use) = (quota(survey.record.spec()), status.size(), status.size_in_use());
    let defrag = format!("run `skeg defrag {}`", survey.record.name());
    let make_room = format!("{defrag}; if that frees too little, raise etcd's flag `quota-backend-bytes`");
    let figures = format!("{} of {}, with {} in use", mebibytes(size), mebibytes(quota), mebibytes(in_use));
    if status.has_alarm("CORRUPT") {
        let remedy = "wipe the host that the alarm names and run `skeg apply`, or restore a backup";
        Some(Area::Etcd.problem(format!("etcd has found damaged data: {}", status.errors.join("; ")), remedy))
    } else if status.has_alarm("NOSPACE") {
        Some(Area::Etcd.problem(format!("etcd is full, and refuses writes: {figures}"), make_room))
    } else if size > quota / 5 * 4 {
        Some(Area::Etcd.warning(format!("etcd is nearly full: {figures}"), make_room))
    } else {
        let is_wasteful = size > 2 * in_use && size - in_use > NOTABLE_WASTE;
        is_wasteful.then(|| Area::Etcd.warning(format!("etcd's file is mostly empty: {figures}"), defrag))
    }
}
