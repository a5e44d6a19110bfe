//! The objects that make a machine, and the API's Service.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use skeg_protocol::{ports, sha256};
use skeg_spec::{Arch, Role, ServiceType};

use super::Kubevirt;
use crate::links::{self, Addressing, Fixed};
use crate::{OWNER_LABEL, Order};

pub const MACHINE_LABEL: &str = "skeg.dev/machine";
/// On the pods that the Service leads to.
pub const API_LABEL: &str = "skeg.dev/serves-api";
pub const ADDRESSES_ANNOTATION: &str = "skeg.dev/addresses";
/// The name of every machine's first link.
pub const POD_NETWORK: &str = "default";
const SHUTDOWN_SECONDS: u32 = 120;

/// KubeVirt would take over any disk that has the name, so the order's token is part of it.
pub fn part_name(order: &Order, part: &str) -> String {
    format!("{}-{:.8}-{part}", order.name, sha256(&order.token))
}

pub fn arch(order: &Order) -> Arch {
    order.settings.arch.unwrap_or(Arch::Amd64)
}

/// Their names and sizes, the root disk first.
pub fn disks(order: &Order) -> impl Iterator<Item = (String, u32)> {
    let extra = (1..).zip(&order.settings.extra_disks_gib).map(|(number, size)| (format!("extra{number}"), *size));
    [("root".into(), order.settings.disk_gib())].into_iter().chain(extra)
}

impl Kubevirt {
    fn metadata(&self, order: &Order, name: &str) -> Value {
        json!({"name": name, "labels": {OWNER_LABEL: self.client.id, MACHINE_LABEL: order.name}})
    }

    pub(super) fn service_name(&self) -> String {
        // Unlike a cluster's name, a Service's must begin with a letter.
        format!("api-{:.48}-{:.8}", self.client.name, self.client.id)
    }

    pub(super) fn service(&self) -> Value {
        let id = &self.client.id;
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {
                "name": self.service_name(), "labels": {OWNER_LABEL: id},
                "annotations": self.settings.service_annotations,
            },
            "spec": {
                "type": self.settings.service_type.unwrap_or(ServiceType::LoadBalancer),
                "selector": {OWNER_LABEL: id, API_LABEL: "true"},
                "ports": [{"name": "api", "protocol": "TCP", "port": ports::API, "targetPort": ports::API}],
            },
        })
    }

    pub(super) fn secret(&self, order: &Order, addresses: &[Fixed]) -> Value {
        let mut data = json!({"userdata": BASE64_STANDARD.encode(order.user_data.expose())});
        if !addresses.is_empty() {
            let links = [Addressing::Dhcp(100), Addressing::Fixed { addresses, nameservers: &[] }];
            data["networkdata"] = BASE64_STANDARD.encode(links::network_config(&order.token, links)).into();
        }
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.metadata(order, &part_name(order, "seed")), "data": data})
    }

    /// It is not a template of the VirtualMachine, whose schema would drop the image's checksum.
    pub(super) fn data_volume(&self, order: &Order, disk: &str, gib: u32, mut spec: Value) -> Value {
        spec["storage"] = json!({"resources": {"requests": {"storage": format!("{gib}Gi")}}});
        if let Some(class) = &self.settings.storage_class {
            spec["storage"]["storageClassName"] = json!(class);
        }
        let metadata = self.metadata(order, &part_name(order, disk));
        json!({"apiVersion": "cdi.kubevirt.io/v1beta1", "kind": "DataVolume", "metadata": metadata, "spec": spec})
    }

    /// The machine's interfaces and their networks.
    fn links(&self, order: &Order) -> (Vec<Value>, Vec<Value>) {
        let multus = |name: &str, network: &String| json!({"name": name, "multus": {"networkName": network}});
        let mut networks = vec![json!({"name": POD_NETWORK, "pod": {}})];
        let mut interfaces = match &self.settings.network {
            // Behind masquerade every machine would have the same address.
            None => vec![json!({"name": POD_NETWORK, "bridge": {}})],
            Some(network) => {
                networks.push(multus("nodes", network));
                vec![
                    json!({"name": POD_NETWORK, "masquerade": {}, "macAddress": links::mac(&order.token, 0)}),
                    json!({"name": "nodes", "bridge": {}, "macAddress": links::mac(&order.token, 1)}),
                ]
            }
        };
        for (number, network) in (1..).zip(&order.settings.extra_networks) {
            let (name, mac) = (format!("extra{number}"), links::mac(&order.token, interfaces.len()));
            networks.push(multus(&name, network));
            interfaces.push(json!({"name": name, "bridge": {}, "macAddress": mac}));
        }
        (interfaces, networks)
    }

    pub(super) fn virtual_machine(&self, order: &Order, addresses: &[Fixed]) -> Value {
        let (settings, (interfaces, networks)) = (&order.settings, self.links(order));
        let secret = json!({"name": part_name(order, "seed")});
        let (mut metadata, mut seed) = (self.metadata(order, &order.name), json!({"secretRef": secret}));
        if !addresses.is_empty() {
            metadata["annotations"] = json!({ADDRESSES_ANNOTATION: links::to_text(addresses)});
            seed["networkDataSecretRef"] = secret;
        }
        let volumes =
            disks(order).map(|(disk, _)| json!({"name": disk, "dataVolume": {"name": part_name(order, &disk)}}));
        let volumes: Vec<_> = volumes.chain([json!({"name": "seed", "cloudInitNoCloud": seed})]).collect();
        let disks: Vec<_> = volumes.iter().map(|it| json!({"name": it["name"], "disk": {"bus": "virtio"}})).collect();
        let mut labels = metadata["labels"].clone();
        let mut spec = json!({
            "architecture": arch(order),
            "terminationGracePeriodSeconds": SHUTDOWN_SECONDS,
            "domain": {
                "cpu": {"cores": settings.cpus()},
                "memory": {"guest": format!("{}Mi", settings.memory_mib())},
                "devices": {"disks": disks, "interfaces": interfaces, "rng": {}},
            },
            "networks": networks,
            "volumes": volumes,
        });
        if settings.huge_pages {
            spec["domain"]["memory"]["hugepages"] = json!({"pageSize": "2Mi"});
        }
        if order.role == Role::ControlPlane {
            labels[API_LABEL] = "true".into();
            spec["readinessProbe"] =
                json!({"tcpSocket": {"port": ports::API}, "periodSeconds": 2, "failureThreshold": 2});
            let peers = json!({"matchLabels": {OWNER_LABEL: self.client.id, API_LABEL: "true"}});
            let term = json!({"labelSelector": peers, "topologyKey": "kubernetes.io/hostname"});
            let apart =
                json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]});
            spec["affinity"] = json!({"podAntiAffinity": apart});
        }
        json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata,
            "spec": {"runStrategy": "Always", "template": {"metadata": {"labels": labels}, "spec": spec}},
        })
    }
}
