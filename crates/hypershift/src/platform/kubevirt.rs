//! Nodes that are virtual machines of a Kubernetes cluster.

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::Platform;
use super::services::{Ingress, node_ports};
use crate::files;
use crate::flags::Flags;
use crate::render::Draft;
use crate::values::{self, Pair, compact, mapping};

/// The operator looks for it on the NodePool too.
const ANY_IMAGE: &str = "hypershift.openshift.io/allow-unsupported-kubevirt-rhcos-variants";
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadWriteMany", "ReadOnly", "ReadWriteOncePod"];

#[derive(Args)]
pub struct KubeVirt {
    /// Of each machine
    #[arg(long, default_value = "4Gi", value_parser = values::quantity, value_name = "SIZE")]
    memory: String,
    /// Of each machine
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    cores: u32,
    /// Guaranteed reserves all of a machine's memory and cores
    #[arg(long, default_value = "Burstable", value_parser = ["Burstable", "Guaranteed"], value_name = "CLASS")]
    qos_class: String,
    /// Boot from the disk in this image
    #[arg(long, value_name = "IMAGE")]
    containerdisk: Option<String>,
    /// At least 16
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(16..), value_name = "GIB")]
    root_volume_size: u32,
    #[arg(long, default_value_t, value_name = "CLASS")]
    root_volume_storage_class: String,
    #[arg(long, value_parser = ACCESS_MODES, value_delimiter = ',', value_name = "MODE,...")]
    root_volume_access_modes: Vec<String>,
    #[arg(long, value_parser = ["Block", "Filesystem"], value_name = "MODE")]
    root_volume_volume_mode: Option<String>,
    /// Whether the boot image is kept in a volume
    #[arg(long, value_parser = ["None", "PVC"], value_name = "STRATEGY")]
    root_volume_cache_strategy: Option<String>,
    /// Several queues for each network interface
    #[arg(long, default_value = "Enable", value_parser = ["Enable", "Disable"], value_name = "CHOICE")]
    network_multiqueue: String,
    /// A Multus network to attach; repeatable
    #[arg(long, value_parser = network, value_name = "name:NAMESPACE/NAME")]
    additional_network: Vec<Value>,
    /// Attach the pod network; only with an additional network can it be false [default: true]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    attach_default_network: Option<bool>,
    /// The nodes on which machines may run
    #[arg(long, value_parser = values::pair, value_delimiter = ',', value_name = "KEY=VALUE,...")]
    vm_node_selector: Vec<Pair>,
    /// A PCI device to pass through; repeatable
    #[arg(long, value_parser = host_device, value_name = "NAME[,count:N]")]
    host_device_name: Vec<Value>,
    /// How the control plane is published
    #[arg(long, default_value = "Ingress", value_parser = ["Ingress", "NodePort"], value_name = "STRATEGY")]
    service_publishing_strategy: String,
    /// Where the node ports are reached [default: the address of a management node]
    #[arg(long, default_value_t, value_name = "ADDRESS")]
    api_server_address: String,
    /// Run the machines in this cluster instead of the management cluster
    #[arg(long, default_value_t, value_name = "FILE")]
    infra_kubeconfig_file: String,
    /// The namespace of the machines in that cluster
    #[arg(long, default_value_t, value_name = "NAMESPACE")]
    infra_namespace: String,
    /// A storage class to offer to the hosted cluster; repeatable
    #[arg(long, value_parser = class_mapping("StorageClassName"), value_name = "INFRA/GUEST[,group=G]")]
    infra_storage_class_mapping: Vec<Value>,
    /// A snapshot class to offer to the hosted cluster; repeatable
    #[arg(long, value_parser = class_mapping("VolumeSnapshotClassName"), value_name = "INFRA/GUEST[,group=G]")]
    infra_volumesnapshot_class_mapping: Vec<Value>,
}

fn network(text: &str) -> Result<Value> {
    let name = text.strip_prefix("name:").filter(|name| !name.is_empty() && !name.contains(','));
    Ok(json!({"name": name.context("write it as name:NAMESPACE/NAME")?}))
}

fn host_device(text: &str) -> Result<Value> {
    let (name, count) = text.split_once(',').unwrap_or((text, "count:1"));
    let count = count.strip_prefix("count:").and_then(|count| count.parse::<u32>().ok());
    let count = count.filter(|&count| count > 0 && !name.is_empty());
    Ok(json!({"deviceName": name, "count": count.context("write it as NAME or NAME,count:N, with N of 1 or more")?}))
}

fn class_mapping(field: &'static str) -> impl Fn(&str) -> Result<Value> + Clone {
    move |text| {
        let (classes, option) = text.split_once(',').unwrap_or((text, "group="));
        let group = option.split_once('=').filter(|(key, _)| key.trim().eq_ignore_ascii_case("group"));
        let classes = classes.split_once('/').filter(|(infra, guest)| !infra.is_empty() && !guest.is_empty());
        let parts = classes.zip(group).filter(|((_, guest), (_, group))| !guest.contains('/') && !group.contains(','));
        let ((infra, guest), (_, group)) = parts.context("write it as INFRA/GUEST or INFRA/GUEST,group=GROUP")?;
        Ok(compact(json!({format!("infra{field}"): infra, format!("guest{field}"): guest, "group": group})))
    }
}

impl KubeVirt {
    fn has_node_ports(&self) -> bool {
        self.service_publishing_strategy == "NodePort"
    }

    fn credentials(&self, draft: &mut Draft) -> Result<Value> {
        let (file, namespace) = (&self.infra_kubeconfig_file, &self.infra_namespace);
        ensure!(
            file.is_empty() == namespace.is_empty(),
            "--infra-kubeconfig-file and --infra-namespace need each other"
        );
        if file.is_empty() {
            return Ok(Value::Null);
        }
        let kubeconfig = files::read("--infra-kubeconfig-file", file)?;
        let mut secret = draft.add_opaque_secret("infra-credentials", &[("kubeconfig", kubeconfig)]);
        secret["key"] = json!("kubeconfig");
        Ok(json!({"infraKubeConfigSecret": secret, "infraNamespace": namespace}))
    }

    fn machines(&self) -> Result<Value> {
        let has_default_network = self.attach_default_network.unwrap_or(true);
        let has_network = has_default_network || !self.additional_network.is_empty();
        ensure!(has_network, "--attach-default-network=false needs an --additional-network");
        let qos_class = Some(&self.qos_class).filter(|class| *class != "Burstable");
        let disk = self.containerdisk.as_ref().filter(|image| !image.is_empty());
        Ok(compact(json!({
            "additionalNetworks": self.additional_network,
            "attachDefaultNetwork": has_default_network,
            "compute": compact(json!({"cores": self.cores, "memory": self.memory, "qosClass": qos_class})),
            "hostDevices": self.host_device_name,
            "networkInterfaceMultiqueue": self.network_multiqueue,
            "nodeSelector": mapping(&self.vm_node_selector),
            "rootVolume": compact(json!({
                "cacheStrategy": self.root_volume_cache_strategy.as_ref().map(|kind| json!({"type": kind})),
                "diskImage": disk.map(|image| json!({"containerDiskImage": image})),
                "persistent": compact(json!({
                    "accessModes": self.root_volume_access_modes,
                    "size": format!("{}Gi", self.root_volume_size),
                    "storageClass": self.root_volume_storage_class,
                    "volumeMode": self.root_volume_volume_mode,
                })),
                "type": "Persistent",
            })),
        })))
    }
}

impl Platform for KubeVirt {
    fn node_port_address(&mut self, flags: &Flags) -> Option<&mut String> {
        (self.has_node_ports() && !flags.renders()).then_some(&mut self.api_server_address)
    }

    fn complete(&self, draft: &mut Draft) -> Result<()> {
        let address = &self.api_server_address;
        draft.spec["services"] = if self.has_node_ports() {
            draft.need("--api-server-address", address)?;
            node_ports(address)
        } else {
            ensure!(address.is_empty(), "--api-server-address needs --service-publishing-strategy NodePort");
            Ingress::unnamed(draft.flags).services()
        };
        let classes = compact(json!({
            "storageClassMapping": self.infra_storage_class_mapping,
            "volumeSnapshotClassMapping": self.infra_volumesnapshot_class_mapping,
        }));
        let settings = compact(json!({
            "baseDomainPassthrough": draft.flags.base_domain.is_empty().then_some(true),
            "credentials": self.credentials(draft)?,
            "storageDriver": (classes != json!({})).then(|| json!({"type": "Manual", "manual": classes})),
        }));
        draft.set_platform("KubeVirt", settings);
        let annotations = draft.annotations.get(ANY_IMAGE).map(|value| json!({ANY_IMAGE: value}));
        values::extend(&mut draft.add_pool("", self.machines()?)["metadata"], json!({"annotations": annotations}));
        Ok(())
    }
}
