//! From flags to objects: what all platforms share.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::files::{self, Document};
use crate::flags::Flags;
use crate::keys::{self, Credentials};
use crate::values::{compact, extend, go_duration, items, mapping, or};
use crate::{User, management};

pub const TRUST_BUNDLE: &str = "user-ca-bundle";
/// These two follow the cluster's name and a dash.
pub const PULL_SECRET: &str = "pull-secret";
pub const ENCRYPTION_KEY: &str = "etcd-encryption-key";

/// A cluster's objects, for its platform to complete.
pub struct Draft<'a> {
    pub flags: &'a Flags,
    pub user: &'a dyn User,
    /// Of the HostedCluster.
    pub spec: Value,
    pub annotations: BTreeMap<String, String>,
    /// Secrets and ConfigMaps.
    pub supporting: Vec<Value>,
    pools: Vec<Value>,
}

/// In the order in which they are printed and applied.
pub struct Objects {
    pub namespace: Value,
    pub supporting: Vec<Value>,
    pub cluster: Value,
    pub pools: Vec<Value>,
}

pub fn ranges(ranges: &[IpNet]) -> Value {
    ranges.iter().map(|range| json!({"cidr": range})).collect()
}

/// `none` asks for an empty prefix, which differs from having none set.
pub fn set_domain_prefix(dns: &mut Value, prefix: &str) {
    if !prefix.is_empty() {
        dns["baseDomainPrefix"] = json!(if prefix == "none" { "" } else { prefix });
    }
}

impl<'a> Draft<'a> {
    pub fn new(flags: &'a Flags, credentials: &Credentials, user: &'a dyn User) -> Result<Self> {
        let mut annotations: BTreeMap<_, _> = flags.annotations.iter().cloned().collect();
        let operator = Some(flags.control_plane_operator_image.clone()).filter(|image| !image.is_empty());
        annotations
            .extend(operator.map(|image| ("hypershift.openshift.io/control-plane-operator-image".into(), image)));
        let mut draft = Self { flags, user, spec: spec(flags)?, annotations, supporting: vec![], pools: vec![] };
        if !flags.additional_trust_bundle.is_empty() {
            let bundle = files::read("--additional-trust-bundle", &flags.additional_trust_bundle)?;
            ensure!(!bundle.contains("PRIVATE KEY-----"), "--additional-trust-bundle holds a private key");
            draft.spec["additionalTrustBundle"] = draft.add_authorities(TRUST_BUNDLE, &bundle);
        }
        let Credentials { pull_secret, ssh_public, ssh_private } = credentials;
        draft.spec["pullSecret"] = draft.add_secret(PULL_SECRET, &[(".dockerconfigjson", pull_secret)]);
        if !ssh_public.is_empty() {
            draft.spec["sshKey"] = draft.add_secret("ssh-key", &[("id_rsa.pub", ssh_public), ("id_rsa", ssh_private)]);
        }
        Ok(draft)
    }

    fn object(&self, kind: &str, name: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.flags.access.namespace});
        json!({"apiVersion": management::api_version(kind), "kind": kind, "metadata": metadata})
    }

    /// Returns a reference to the ConfigMap, as the functions that add a Secret do to that.
    pub fn add_authorities(&mut self, name: &str, bundle: &str) -> Value {
        let mut map = self.object("ConfigMap", name);
        map["data"] = json!({"ca-bundle.crt": bundle});
        self.supporting.push(map);
        json!({"name": name})
    }

    pub fn add_secret(&mut self, suffix: &str, entries: &[(&str, impl AsRef<[u8]>)]) -> Value {
        self.add_named_secret(&format!("{}-{suffix}", self.flags.name), entries)
    }

    /// HyperShift spells out the default type of some Secrets only.
    pub fn add_opaque_secret(&mut self, suffix: &str, entries: &[(&str, impl AsRef<[u8]>)]) -> Value {
        let reference = self.add_secret(suffix, entries);
        self.supporting.last_mut().expect("it was just added")["type"] = json!("Opaque");
        reference
    }

    pub fn add_named_secret(&mut self, name: &str, entries: &[(&str, impl AsRef<[u8]>)]) -> Value {
        let mut secret = self.object("Secret", name);
        secret["metadata"]["labels"] = json!({"hypershift.openshift.io/safe-to-delete-with-cluster": "true"});
        secret["data"] = compact(entries.iter().map(|(key, bytes)| (*key, BASE64_STANDARD.encode(bytes))).collect());
        self.supporting.push(secret);
        json!({"name": name})
    }

    /// Sets the platform's type, and its own `settings` unless they are null.
    pub fn set_platform(&mut self, kind: &str, settings: Value) {
        self.spec["platform"] = compact(json!({"type": kind, kind.to_lowercase(): settings}));
    }

    /// Adds a NodePool of the platform that was set, named after its `zone` if it has one.
    pub fn add_pool(&mut self, zone: &str, settings: Value) -> &mut Value {
        let (flags, kind) = (self.flags, crate::values::text(&self.spec["platform"]["type"]));
        let is_in_place = match &flags.node_upgrade_type {
            Some(chosen) => chosen.eq_ignore_ascii_case("InPlace"),
            None => matches!(kind, "None" | "Agent"),
        };
        let mut pool = self.object("NodePool", format!("{}-{zone}", flags.name).trim_end_matches('-'));
        pool["spec"] = compact(json!({
            "arch": flags.arch.to_lowercase(),
            "clusterName": flags.name,
            "management": {"autoRepair": flags.auto_repair, "upgradeType": if is_in_place { "InPlace" } else { "Replace" }},
            "nodeDrainTimeout": go_duration(flags.node_drain_timeout),
            "nodeVolumeDetachTimeout": go_duration(flags.node_volume_detach_timeout),
            "pausedUntil": flags.paused_until,
            "platform": compact(json!({"type": kind, kind.to_lowercase(): settings})),
            "release": self.spec["release"],
            "replicas": flags.node_pool_replicas,
        }));
        pool["status"] = json!({"replicas": 0});
        self.pools.push_mut(pool)
    }

    pub fn finish(mut self) -> Result<Objects> {
        let flags = self.flags;
        if self.spec.get("secretEncryption").is_none() {
            let key = self.add_opaque_secret(ENCRYPTION_KEY, &[("key", keys::random()?)]);
            self.spec["secretEncryption"] = json!({"type": "aescbc", "aescbc": {"activeKey": key}});
        }
        let mut cluster = self.object("HostedCluster", &flags.name);
        let annotations = mapping(&Vec::from_iter(self.annotations));
        extend(&mut cluster["metadata"], json!({"annotations": annotations, "labels": mapping(&flags.labels)}));
        extend(&mut cluster, json!({"spec": self.spec, "status": {"controlPlaneEndpoint": {"host": "", "port": 0}}}));
        let metadata = json!({"name": flags.access.namespace});
        Ok(Objects {
            namespace: json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "spec": {}, "status": {}}),
            supporting: self.supporting,
            cluster,
            pools: if flags.node_pool_replicas < 0 { Vec::new() } else { self.pools },
        })
    }
}

fn spec(flags: &Flags) -> Result<Value> {
    let volume = compact(json!({"size": flags.etcd_storage_size, "storageClassName": flags.etcd_storage_class}));
    let network_operator = compact(json!({
        "disableMultiNetwork": flags.disable_multi_network.then_some(true),
        "ovnKubernetesConfig": (flags.ovn_kubernetes_mtu > 0).then(|| json!({"mtu": flags.ovn_kubernetes_mtu})),
    }));
    let mut dns = json!({"baseDomain": flags.base_domain});
    set_domain_prefix(&mut dns, &flags.base_domain_prefix);
    Ok(compact(json!({
        "autoscaling": {},
        "capabilities": compact(json!({
            "enabled": flags.enable_cluster_capabilities,
            "disabled": flags.disable_cluster_capabilities,
        })),
        "configuration": compact(json!({
            "featureGate": flags.feature_set.as_ref().map(|set| json!({"featureSet": set})),
            "operatorhub": flags.olm_disable_default_sources.then(|| json!({"disableAllDefaultSources": true})),
        })),
        "controllerAvailabilityPolicy": flags.control_plane_availability_policy,
        "dns": dns,
        "etcd": {"managementType": "Managed", "managed": {"storage": {"type": "PersistentVolume", "persistentVolume": volume}}},
        "fips": flags.fips,
        "imageContentSources": image_content_sources(&flags.image_content_sources)?,
        "infraID": or(&flags.infra_id, &keys::infra_id(&flags.name)?),
        "infrastructureAvailabilityPolicy": flags.infra_availability_policy,
        "kubeAPIServerDNSName": flags.kas_dns_name,
        "labels": mapping(&flags.pods_labels),
        "networking": compact(json!({
            "allocateNodeCIDRs": flags.allocate_node_cidrs.then_some("Enabled"),
            "clusterNetwork": ranges(&flags.cluster_cidr),
            "machineNetwork": ranges(&flags.machine_cidr),
            "networkType": flags.network_type,
            "serviceNetwork": ranges(&flags.service_cidr),
        })),
        "nodeSelector": mapping(&flags.node_selector),
        "olmCatalogPlacement": flags.olm_catalog_placement.to_lowercase(),
        "operatorConfiguration": (network_operator != json!({})).then(|| json!({"clusterNetworkOperator": network_operator})),
        "pausedUntil": flags.paused_until,
        "release": {"image": flags.release_image},
        "sshKey": {},
        "tolerations": flags.toleration,
    })))
}

fn image_content_sources(path: &str) -> Result<Value> {
    if path.is_empty() {
        return Ok(Value::Null);
    }
    let file = Document::read("--image-content-sources", path)?;
    ensure!(file.root.is_array(), "{} is not a list of {{source, mirrors}}", file.origin);
    let source = |(index, entry): (usize, &Value)| {
        let mirrors = &entry["mirrors"];
        let is_list = mirrors.as_array().map_or(mirrors.is_null(), |list| list.iter().all(Value::is_string));
        ensure!(is_list, "{} has no list of images in `{index}.mirrors`", file.origin);
        Ok(compact(json!({"source": file.needed(&format!("{index}.source"))?, "mirrors": mirrors})))
    };
    items(&file.root).enumerate().map(source).collect()
}
