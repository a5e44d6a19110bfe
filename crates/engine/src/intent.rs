//! Takes a cluster file into the record.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use skeg_pki::Secret;
use skeg_providers::local::Site;
use skeg_spec::{Cluster, Spec};

use crate::record::Record;
use crate::{BadInput, Engine, refuse};

const LARGEST_INPUT: u64 = 1 << 20;

impl Engine {
    /// Nothing is stored until a plan has been accepted.
    pub(crate) async fn intend(&self, record: &mut Record, cluster: &Cluster) -> Result<()> {
        if cluster.spec.provider.is_delegated() {
            refuse!("another controller runs `{}`, so this command does not apply to it", cluster.metadata.name);
        }
        refuse_fixed_changes(record.spec(), &cluster.spec)?;
        record.refuse_to_move(cluster)?;
        if let Some(backups) = &cluster.spec.backups {
            let unusable = |error| BadInput(format!("`backups.recipients`: {error:#}"));
            skeg_state::encryption::encryptor(&backups.recipients).map_err(unusable)?;
        }
        (record.cluster, record.rolling_back) = (cluster.clone(), false);
        record.inputs = read_inputs(&cluster.spec)?;
        record.inputs.extend(crate::hosted::backup_credentials(&cluster.spec)?);
        record.source = cluster.spec.artifacts.source.or(record.source).or(self.options.default_source);
        self.intend_images(record, &cluster.spec).await?;
        if self.options.repin {
            record.releases.clear();
        }
        Ok(())
    }

    /// Gives a new local cluster its addresses, clear of every other in this state.
    pub(crate) async fn place(&self, record: &mut Record) -> Result<()> {
        let mut taken = Vec::new();
        for name in self.store.names().await? {
            // A record that cannot be read is no reason to refuse a new cluster; starting it checks again.
            let site = self.read(&name).await.ok().flatten().and_then(|other| other.site);
            taken.extend(site.into_iter().flat_map(|site| site.subnets));
        }
        record.site = Some(Site::choose(&record.id, &self.folders.home, record.spec(), &taken)?);
        Ok(())
    }
}

pub(crate) fn refuse_fixed_changes(old: &Spec, new: &Spec) -> Result<()> {
    let subnets = |spec: &Spec| spec.provider.local.as_ref().map(|local| local.subnets.clone()).unwrap_or_default();
    let is_external = |spec: &Spec| spec.control_plane.external_etcd.is_some();
    let (was, is) = (&old.network, &new.network);
    let changes = [
        (old.provider.name() != new.provider.name(), "`provider`", "its machines belong to the present one"),
        (subnets(old) != subnets(new), "`provider.local.subnets`", "every node has its address from them"),
        (was.pod_ranges() != is.pod_ranges(), "`network.pods`", "Kubernetes never changes a node's pod range"),
        (was.service_ranges() != is.service_ranges(), "`network.services`", "every Service has its address from them"),
        (was.dns_domain != is.dns_domain, "`network.dnsDomain`", "running pods and issued tokens carry it"),
        (was.plugin != is.plugin, "`network.plugin`", "running pods and every host's routes belong to the present one"),
        (was.runs_kube_proxy() && !is.runs_kube_proxy(), "`network.kubeProxy`", "its rules would stay on every host"),
        (is_external(old) != is_external(new), "`controlPlane.externalEtcd`", "the cluster's data would stay behind"),
    ];
    let refused = changes.iter().filter(|(changed, ..)| *changed);
    let mut refused: Vec<_> =
        refused.map(|(_, field, why)| format!("{field} cannot change in an existing cluster: {why}")).collect();
    if let Some(traits) = old.provider.maker().map(|maker| maker.traits()).filter(|it| it.name == new.provider.name()) {
        let [was, is] = [old, new].map(|spec| serde_json::json!(spec.provider)[traits.name].take());
        refused.extend(traits.fixed_keys.iter().filter(|key| was[key] != is[key]).map(|key| {
            format!("`provider.{}.{key}` cannot change in an existing cluster: its machines are there", traits.name)
        }));
    }
    if !refused.is_empty() {
        refuse!("{}", refused.join("\n"));
    }
    Ok(())
}

fn read_inputs(spec: &Spec) -> Result<BTreeMap<PathBuf, Secret>> {
    let all = &spec.components;
    let shared = [
        &all.etcd,
        &all.api_server,
        &all.controller_manager,
        &all.scheduler,
        &all.kubelet,
        &all.kube_proxy,
        &all.containerd,
    ];
    let overrides = shared.into_iter().chain(spec.pools().map(|pool| pool.kubelet));
    let extra = overrides.flat_map(|overrides| &overrides.files).filter_map(|file| file.from.as_ref());
    let etcd =
        spec.control_plane.external_etcd.iter().flat_map(|etcd| [&etcd.ca_file, &etcd.cert_file, &etcd.key_file]);
    let read = |path: &PathBuf| {
        Ok((path.clone(), skeg_spec::read_text_within(std::fs::File::open(path)?, LARGEST_INPUT)?.into()))
    };
    let machines = spec.pools().flat_map(|pool| pool.machine_overrides.values().chain([pool.machine]));
    let user_data = machines.filter_map(|machine| machine.user_data_file.as_ref());
    let verbatim = extra.chain(etcd).chain(spec.security.files()).map(|path| (path, read(path)));
    verbatim
        .chain(user_data.map(|path| (path, read_user_data(path))))
        .map(|(path, input)| input.with_context(|| BadInput(format!("cannot read {}", path.display()))))
        .collect()
}

/// cloud-init goes by the first line, and a shell stumbles over carriage returns.
fn read_user_data(path: &PathBuf) -> Result<(PathBuf, Secret)> {
    let text = skeg_spec::read_text_within(std::fs::File::open(path)?, LARGEST_INPUT)?.replace("\r\n", "\n");
    let text = text.trim_start();
    anyhow::ensure!(text.starts_with('#'), "user data begins with a line such as `#cloud-config` or `#!/bin/sh`");
    Ok((path.clone(), text.into()))
}
