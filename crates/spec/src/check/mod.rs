//! What a cluster must satisfy beyond its types. Nothing here reads a file or the network.

mod addons;
mod addresses;
mod clouds;
mod cluster_api;
mod components;
mod hosted;
mod hosts;
mod hypervisors;
mod labels;
mod local;
mod machines;
mod managed;
mod network;
mod pools;
mod registries;
pub mod reserved;
mod security;
mod settings;
mod text;
mod urls;

use crate::field::Field;
use crate::invalid::{Invalid, Problem};
use crate::report::Report;
use crate::{Cluster, Pool, Spec};

impl Cluster {
    /// Checks a cluster that was made in code, as [`crate::load`] checks one from a file.
    pub fn check(&self) -> Result<(), Invalid> {
        let mut report = Report::default();
        all(self, &mut report);
        let problems: Vec<_> = report.findings.into_iter().map(Problem::of).collect();
        if problems.is_empty() { Ok(()) } else { Err(Invalid { problems, omitted: report.omitted }) }
    }
}

pub fn all(cluster: &Cluster, report: &mut Report) {
    text::refuse_control_characters(cluster, report);
    settings::check(cluster, report);
    if let Some(cloud) = cluster.spec.provider.cloud() {
        return managed::check(cluster, cloud, report);
    }
    if let Some(settings) = &cluster.spec.provider.cluster_api {
        return cluster_api::check(&cluster.spec, settings, report);
    }
    pools::check(cluster, report);
    hosted::check(cluster, report);
    let spec = &cluster.spec;
    machines::check(spec, report);
    hosts::check(spec, report);
    local::check(spec, report);
    components::check(spec, report);
    urls::check(spec, report);
    registries::check(spec, report);
    security::check(spec, report);
    addons::check(spec, report);
    let ranges = network::check(spec, report);
    addresses::check(spec, ranges.as_ref(), report);
    hypervisors::check(spec, ranges.as_ref(), report);
    clouds::check(spec, ranges.as_ref(), report);
}

/// Each pool with its field.
fn pools_of(spec: &Spec) -> impl Iterator<Item = (Field, Pool<'_>)> {
    let workers = Field::spec("workers").items(&spec.workers).map(|(field, _)| field);
    std::iter::once(Field::spec("controlPlane")).chain(workers).zip(spec.pools())
}

fn node_count(spec: &Spec) -> u64 {
    spec.pools().map(|pool| u64::from(pool.size)).sum()
}

/// The most nodes that the provider takes.
fn most_nodes(spec: &Spec) -> u64 {
    match spec.provider.maker() {
        // A machine's name has three digits, and its successor needs a name too.
        Some(_) => (999 - machines::MOST_SURGE).into(),
        None if spec.provider.is_local() => 250,
        None => 10_000,
    }
}
