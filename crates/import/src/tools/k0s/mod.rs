//! k0sctl's file, and the k0s configuration in it or beside it.

mod charts;
mod config;
mod host;

use skeg_spec::Span;

use super::{Tool, of_kind};
use crate::draft::{Draft, Out};
use crate::settings::hosts::remark_no_hosts;
use crate::settings::{self, OWN_VERSIONS};
use crate::source::Node;

pub fn convert(documents: &[Node]) -> Vec<Draft> {
    let (clusters, configs) =
        (of_kind(documents, Tool::K0sctl, "Cluster"), of_kind(documents, Tool::K0sctl, "ClusterConfig"));
    // k0s once called its own configuration a Cluster too.
    let (clusters, old): (Vec<_>, _) =
        clusters.into_iter().partition(|it| it.get("apiVersion").peek().is_some_and(|it| it.contains("k0sctl")));
    let configs = [configs, old].concat();
    if let [_, second, ..] = &clusters[..] {
        second.refuse("this is a second cluster, and k0sctl takes one", "import each from a file of its own");
    }
    let Some(first) = clusters.first().or(configs.first()) else { return Vec::new() };
    let mut draft = Draft::named("k0s-cluster");
    draft.name_after(&first.get("metadata.name"));
    let inline = clusters.first().map(|cluster| cluster.get("spec.k0s.config"));
    let configs: Vec<_> = inline.into_iter().chain(configs.iter().cloned()).collect();
    config::convert(&mut draft.spec, &configs, first);
    match clusters.first() {
        Some(cluster) => self::cluster(&mut draft.spec, cluster, &configs),
        None => remark_no_hosts(first),
    }
    vec![draft]
}

fn cluster(spec: &mut Out, source: &Node, configs: &[Node]) {
    source
        .get("metadata.user")
        .leave_unless(&["admin"], "skeg names the kubeconfig's user; `skeg kubeconfig --user` makes others");
    let version = source.get("spec.k0s.version");
    version.read().into_iter().for_each(|text| settings::version(spec, &version, text));
    source.get("spec.k0s.versionChannel").leave_unless(&["stable"], OWN_VERSIONS);
    source.get("spec.k0s.dynamicConfig").leave_unless(&["false"], "the cluster file is the only source of settings");
    host::convert(spec, &source.get("spec.hosts"), configs);

    let options = source.get("spec.options");
    options.otherwise("skeg has no such option for its rolls");
    for switch in ["wait.enabled", "drain.enabled", "drain.force", "drain.ignoreDaemonSets", "drain.deleteEmptyDirData"]
    {
        options.get(switch).leave_unless(&["true"], "skeg always drains a node, and waits for it");
    }
    spec.set("upgrade.drainTimeout", settings::span(&options.get("drain.timeout"), Span::seconds(300)));
    let share = options.get("concurrency.workerDisruptionPercent");
    if let Some(percent) = share.number() {
        let mut pools = spec.remove("workers").items().to_vec();
        for pool in &mut pools {
            let count = pool.get("hosts").map_or(0, |hosts| hosts.items().len()) as u64 * percent.min(100) / 100;
            pool.set("maxUnavailable", (count > 1).then_some(count));
        }
        spec.set("workers", pools.into_iter().collect::<Out>());
    }
}
