//! Machines of a KubeVirt cluster, with disks that CDI fills.

mod api;
mod objects;

use std::net::IpAddr;
use std::sync::Once;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_kube::{Api, balancer_addresses, items, node_addresses};
use skeg_protocol::ports;

use crate::images::{self, Image};
use crate::{Client, Found, Front, Holding, Maker, Order, WayIn, links};
use api::{CLAIM, DISK, INSTANCE, Kind, MACHINE, POD, SECRET, SERVICE, SOURCE, name_of, text};
use objects::{ADDRESSES_ANNOTATION, API_LABEL, POD_NETWORK, part_name};

/// What a machine is made of, in the order in which it can go.
const PARTS: [Kind; 5] = [MACHINE, INSTANCE, DISK, CLAIM, SECRET];

pub struct Kubevirt {
    client: Client,
    settings: skeg_spec::Kubevirt,
    api: Api,
    told_of_old_cdi: Once,
}

/// On the pod network, a machine's address is that of its present pod.
fn found(machine: &Value, instance: Option<&Value>) -> Found {
    let is_live = |it: &&Value| it["status"]["phase"] == "Running" && it["metadata"]["deletionTimestamp"].is_null();
    let instance = instance.filter(is_live);
    let fixed = links::parse(text(&machine["metadata"]["annotations"][ADDRESSES_ANNOTATION]));
    let mut node_addresses: Vec<_> = fixed.iter().map(|it| it.addr()).collect();
    if let (Some(instance), true) = (instance, fixed.is_empty()) {
        let link = items(&instance["status"]["interfaces"]).find(|link| link["name"] == POD_NETWORK);
        node_addresses.extend(link.and_then(|link| text(&link["ipAddress"]).parse().ok().filter(IpAddr::is_ipv4)));
    }
    let (name, address) = (name_of(machine).into(), node_addresses.first().map(ToString::to_string));
    let running = instance.is_some() && machine["spec"]["runStrategy"] != "Halted";
    Found { name, running, address, node_addresses, ..Found::default() }
}

/// An object's state and its complaints, in its controller's words.
fn plight(object: &Value, state: &str) -> String {
    let conditions = items(&object["status"]["conditions"]);
    let complaints = conditions.filter(|it| it["status"] == "False" || it["type"] == "Failure");
    let words = [&object["status"][state]].into_iter().chain(complaints.map(|it| &it["message"])).map(text);
    let words: Vec<_> = words.filter(|it| !it.is_empty()).collect();
    format!("`{}`: {}", name_of(object), if words.is_empty() { "no status".into() } else { words.join(", ") })
}

impl Kubevirt {
    pub async fn connect(client: Client, settings: skeg_spec::Kubevirt) -> Result<Self> {
        let api = Api::connect(settings.kubeconfig.as_deref(), settings.context.as_deref()).await?;
        Ok(Self { client, settings, api, told_of_old_cdi: Once::new() })
    }

    /// Where CDI gets the root disk from.
    async fn root_source(&self, order: &Order) -> Result<Value> {
        let name = match Image::of(&self.client.spec, &order.settings, objects::arch(order)) {
            Image::Remote(disk) => {
                let mut http = json!({"url": disk.location()?.as_str()});
                if let Some(checksum) = self.client.artifacts.disk_checksum(&disk).await? {
                    http["checksum"] = checksum.into();
                }
                return Ok(json!({"source": {"http": http}}));
            }
            Image::File(_) => bail!("KubeVirt cannot read an `imageFile`"),
            Image::Own(name) => name,
        };
        images::refuse_digest(&order.settings)?;
        if name.starts_with("docker://") {
            return Ok(json!({"source": {"registry": {"url": name}}}));
        }
        let (namespace, source) = name.split_once('/').unwrap_or((self.settings.namespace(), &name));
        let path = format!("{}/{source}", SOURCE.within(namespace));
        self.call(|api| api.get::<Value>(&path)).await?.ok_or_else(|| images::unknown(&name, "a DataSource"))?;
        Ok(json!({"sourceRef": {"kind": SOURCE.name, "namespace": namespace, "name": source}}))
    }

    async fn make_disk(&self, order: &Order, disk: String, gib: u32) -> Result<()> {
        let is_root = disk == "root";
        let source = if is_root { self.root_source(order).await? } else { json!({"source": {"blank": {}}}) };
        let wanted = self.data_volume(order, &disk, gib, source);
        let made = self.create(DISK, &wanted).await?;
        let is_verified = |disk: &Value| disk["spec"]["source"]["http"]["checksum"].is_string();
        if is_verified(&wanted) && !is_verified(&made) {
            let why = "CDI before 1.65 verifies no download";
            ensure!(order.settings.image_sha256.is_none(), "{why}; upgrade it, or remove `imageSHA256`");
            self.told_of_old_cdi.call_once(|| (self.client.notify)(format!("{why}, so only TLS protects the image")));
        }
        Ok(())
    }

    async fn set_power(&self, name: &str, strategy: &str) -> Result<()> {
        let machine =
            self.get_own(MACHINE, name).await?.with_context(|| format!("the cluster has no machine `{name}`"))?;
        if machine["spec"]["runStrategy"] != strategy {
            self.change(MACHINE, &machine, json!({"spec": {"runStrategy": strategy}})).await?;
        }
        Ok(())
    }

    async fn await_running(&self, name: &str) -> Result<Found> {
        let look = async || {
            let (machine, instance) = tokio::try_join!(self.get(MACHINE, name), self.get(INSTANCE, name))?;
            let machine = machine.with_context(|| format!("the machine `{name}` was deleted"))?;
            let found = found(&machine, instance.as_ref());
            if found.running && found.address.is_some() {
                return Ok(Ok(found));
            }
            let disks = self.own(DISK, Some(name)).await?;
            if let Some(failed) = disks.iter().find(|disk| disk["status"]["phase"] == "Failed") {
                bail!("CDI could not fill {}", plight(failed, "phase"));
            }
            let unfilled = disks.iter().filter(|it| it["status"]["phase"] != "Succeeded").map(|it| plight(it, "phase"));
            Ok(Err([plight(&machine, "printableStatus")].into_iter().chain(unfilled).collect::<Vec<_>>().join("; ")))
        };
        // A download may take longer than any one wait, as long as it moves.
        let mut before = 0.0;
        loop {
            let outcome = self.wait("the machine to run", &look).await;
            if outcome.is_ok() {
                return outcome;
            }
            let disks = self.own(DISK, Some(name)).await?;
            let percent = |disk: &Value| text(&disk["status"]["progress"]).trim_end_matches('%').parse::<f64>().ok();
            let now: f64 = disks.iter().filter_map(percent).sum();
            if now <= before {
                return outcome;
            }
            before = now;
        }
    }

    /// The machines resolve names through a Service of the outer cluster, which their own ranges would hide.
    fn check_ranges(&self, service: &Value) -> Result<()> {
        let network = &self.client.spec.network;
        for address in items(&service["spec"]["clusterIPs"]).filter_map(|it| text(it).parse::<IpAddr>().ok()) {
            if let Some(range) =
                [network.pod_ranges(), network.service_ranges()].concat().iter().find(|it| it.contains(&address))
            {
                bail!(
                    "the cluster that runs KubeVirt has Services in {range} too; delete this cluster, and give it \
                     `network.pods` and `network.services` that the other does not use"
                );
            }
        }
        Ok(())
    }

    async fn publish(&self) -> Result<(String, u16)> {
        let (name, wanted) = (self.service_name(), self.service());
        self.get_own(SERVICE, &name).await?;
        // Applying takes back what the file no longer has, and keeps what controllers have added.
        let path = format!("{}/{name}?fieldManager=skeg&force=true", SERVICE.within(self.settings.namespace()));
        let applying = self.call(|api| api.send(http::Method::PATCH, &path, "application/apply-patch+yaml", &wanted));
        let service = applying.await.map_err(|error| self.failed("apply", SERVICE, &name, &error))?;
        self.check_ranges(&service)?;
        if service["spec"]["type"] == "NodePort" {
            let nodes: Vec<Value> =
                self.call(|api| api.list("/api/v1/nodes", None)).await.context("cannot list nodes")?;
            let host = node_addresses(&nodes).into_iter().next().context("no node has an address for the node port")?;
            return Ok((host, serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone())?));
        }
        let look = async || {
            let service = self.get(SERVICE, &name).await?.unwrap_or_default();
            let hint = "if the cluster has no load balancers, set `serviceType: NodePort`";
            Ok(balancer_addresses(&service).into_iter().next().ok_or(format!("the Service `{name}` has none; {hint}")))
        };
        Ok((self.wait("a load balancer", look).await?, ports::API))
    }
}

#[async_trait]
impl Maker for Kubevirt {
    async fn prepare(&self) -> Result<Front> {
        if let WayIn::Command(words) = self.way_in("") {
            let tried = tokio::process::Command::new(&words[0]).args(["version", "--client"]).output().await;
            tried.context(
                "cannot run `virtctl`, through which SSH reaches the machines; install it, or set `ssh.jump`",
            )?;
        }
        self.own(DISK, None).await?;
        let endpoint = if self.client.spec.is_hosted() { None } else { Some(self.publish().await?) };
        Ok(Front { endpoint, virtual_ip: None })
    }

    async fn list(&self) -> Result<Vec<Found>> {
        let (machines, instances) = tokio::try_join!(self.own(MACHINE, None), self.own(INSTANCE, None))?;
        let instance = |machine: &Value| instances.iter().find(|instance| name_of(instance) == name_of(machine));
        Ok(machines.iter().map(|machine| found(machine, instance(machine))).collect())
    }

    async fn make(&self, order: &Order) -> Result<Found> {
        if self.get_own(MACHINE, &order.name).await?.is_none() {
            let addresses = links::for_slot(&self.client.spec, &self.settings.addresses, order.slot)?;
            // An order that was rewritten has another token, and would leave the parts of the first behind.
            let prefix = part_name(order, "");
            if self.own(DISK, Some(&order.name)).await?.iter().any(|disk| !name_of(disk).starts_with(&prefix)) {
                self.destroy(&order.name).await?;
            }
            for (disk, gib) in objects::disks(order) {
                self.make_disk(order, disk, gib).await?;
            }
            self.create(SECRET, &self.secret(order, &addresses)).await?;
            self.create(MACHINE, &self.virtual_machine(order, &addresses)).await?;
        }
        self.power_on(&order.name).await.inspect(|found| images::tell_login(&self.client, order, found))
    }

    async fn power_on(&self, name: &str) -> Result<Found> {
        self.set_power(name, "Always").await?;
        self.await_running(name).await
    }

    async fn power_off(&self, name: &str) -> Result<()> {
        self.set_power(name, "Halted").await?;
        let look = async || Ok(self.get(INSTANCE, name).await?.map_or(Ok(()), |it| Err(plight(&it, "phase"))));
        self.wait("the machine to shut down", look).await
    }

    fn objection_to_stopping(&self) -> Option<String> {
        let why = "on the pod network a machine comes back with another address, so this cluster cannot be stopped";
        self.settings.network.is_none().then(|| why.into())
    }

    /// Through the API server, which the user can reach wherever the machines are.
    fn way_in(&self, name: &str) -> WayIn {
        if self.settings.ssh.jump.is_some() {
            return WayIn::Direct;
        }
        let mut words =
            ["virtctl", "port-forward", "--stdio=true", &format!("vmi/{name}"), "22"].map(String::from).to_vec();
        words.push(format!("--namespace={}", self.settings.namespace()));
        words.extend(self.settings.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display())));
        words.extend(self.settings.context.iter().map(|context| format!("--context={context}")));
        WayIn::Command(words)
    }

    async fn withdraw(&self, name: &str) -> Result<()> {
        for pod in self.own(POD, Some(name)).await? {
            self.change(POD, &pod, json!({"metadata": {"labels": {API_LABEL: null}}})).await?;
        }
        Ok(())
    }

    async fn destroy(&self, name: &str) -> Result<()> {
        for kind in PARTS {
            self.remove(kind, Some(name)).await?;
        }
        Ok(())
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        let of_kind = async |kind: Kind| {
            let holding =
                |it: &Value| Holding { kind: kind.name.into(), name: name_of(it).into(), shared: kind == SERVICE };
            anyhow::Ok(self.own(kind, None).await?.iter().map(holding).collect::<Vec<_>>())
        };
        Ok(try_join_all([MACHINE, DISK, CLAIM, SECRET, SERVICE].map(of_kind)).await?.concat())
    }

    async fn release(&self) -> Result<()> {
        for kind in PARTS.into_iter().chain([SERVICE]) {
            self.remove(kind, None).await?;
        }
        Ok(())
    }
}
