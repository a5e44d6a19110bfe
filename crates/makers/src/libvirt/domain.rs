//! A machine in libvirt's XML, and what the host can run.

use anyhow::{Context, Result, ensure};
use quick_xml::escape::escape;
use serde::Deserialize;
use skeg_spec::Arch;

use super::Libvirt;
use super::network::Attachment;
use super::storage::Disks;
use crate::links::{self, Fixed};
use crate::{Found, Order, images};

/// The last part is the version of what skeg keeps in metadata.
pub const NAMESPACE: &str = "https://skeg.dev/libvirt/1";

#[derive(Deserialize)]
pub struct Domain {
    pub name: String,
    pub uuid: String,
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default)]
    pub devices: Devices,
}

#[derive(Default, Deserialize)]
pub struct Metadata {
    #[serde(rename = "skeg-machine", alias = "skeg:skeg-machine")]
    pub machine: Option<Mark>,
}

#[derive(Deserialize)]
pub struct Mark {
    #[serde(rename = "@cluster")]
    pub cluster: String,
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@addresses")]
    pub addresses: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub disk: Vec<Device>,
    pub interface: Vec<Device>,
}

#[derive(Deserialize)]
pub struct Device {
    #[serde(default)]
    pub source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    #[serde(rename = "@file", alias = "@volume", alias = "@network")]
    pub name: String,
}

impl Mark {
    pub fn found(&self, running: bool) -> Found {
        let node_addresses: Vec<_> = links::parse(&self.addresses).iter().map(|it| it.addr()).collect();
        let address = node_addresses.first().map(ToString::to_string);
        Found { name: self.name.clone(), running, address, node_addresses, ..Found::default() }
    }
}

#[derive(Deserialize)]
pub struct Capabilities {
    host: Host,
    #[serde(default)]
    guest: Vec<Guest>,
}

#[derive(Deserialize)]
struct Host {
    cpu: Cpu,
}

#[derive(Deserialize)]
struct Cpu {
    arch: String,
}

#[derive(Deserialize)]
struct Guest {
    arch: GuestArch,
}

#[derive(Deserialize)]
struct GuestArch {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    domain: Vec<Accelerator>,
}

#[derive(Deserialize)]
struct Accelerator {
    #[serde(rename = "@type")]
    kind: String,
}

#[derive(Clone, Copy)]
pub struct Platform {
    pub arch: Arch,
    pub is_emulated: bool,
}

impl Capabilities {
    pub fn platform(&self, arch: Option<Arch>, emulate: Option<bool>) -> Result<Platform> {
        let host = &self.host.cpu.arch;
        let native = [Arch::Amd64, Arch::Arm64].into_iter().find(|arch| images::machine(*arch) == host);
        let arch = arch.or(native).with_context(|| format!("the host is {host}; set `machine.arch`"))?;
        let machine = images::machine(arch);
        let guests = || self.guest.iter().filter(|guest| guest.arch.name == machine);
        ensure!(
            guests().next().is_some(),
            "the host cannot run {arch} machines; install `qemu-system-{machine}` there"
        );
        let has_kvm = guests().flat_map(|guest| &guest.arch.domain).any(|domain| domain.kind == "kvm");
        ensure!(has_kvm || emulate != Some(false), "the host has no KVM for {arch}, and `emulate` is false");
        Ok(Platform { arch, is_emulated: emulate.unwrap_or(!has_kvm) })
    }
}

impl Libvirt {
    pub(super) fn domain_xml(
        &self,
        order: &Order,
        platform: Platform,
        disks: &Disks,
        attachment: &Attachment,
        addresses: &[Fixed],
    ) -> String {
        let (settings, name, uuid) = (&order.settings, escape(&order.name), self.uuid(&order.name));
        let (cluster, addresses) = (escape(&self.client.id), links::to_text(addresses));
        let (kind, cpu) = if platform.is_emulated { ("qemu", "maximum") } else { ("kvm", "host-passthrough") };
        let (cpus, memory) = (settings.cpus(), settings.memory_mib());
        let backing = if settings.huge_pages { "<memoryBacking><hugepages/></memoryBacking>" } else { "" };
        let (os, features, video) = match platform.arch {
            // Some images' boot loaders do not get past a missing screen.
            Arch::Amd64 => (
                "<os><type arch='x86_64' machine='q35'>hvm</type></os>",
                "<apic/>",
                "<video><model type='vga'/></video>",
            ),
            Arch::Arm64 => (
                "<os firmware='efi'><type arch='aarch64' machine='virt'>hvm</type>\
                 <firmware><feature enabled='no' name='secure-boot'/></firmware></os>",
                "",
                "",
            ),
        };
        let writable = disks.writable.iter().map(|path| (path, "type='qcow2' discard='unmap'", ""));
        // The images for clouds have drivers for no CD drive.
        let disks = writable.chain([(&disks.seed, "type='raw'", "<readonly/>")]).zip('a'..);
        let disks = disks.map(|((path, driver, access), letter)| {
            format!(
                "<disk type='file' device='disk'><driver name='qemu' {driver}/><source file='{}'/>\
                 <target dev='vd{letter}' bus='virtio'/>{access}</disk>",
                escape(path)
            )
        });
        let extra = settings.extra_networks.iter().map(|name| ("network", name));
        let links = [(attachment.kind, &attachment.name)].into_iter().chain(extra).enumerate();
        let links = links.map(|(index, (kind, name))| {
            let (name, mac) = (escape(name), links::mac(&order.token, index));
            format!("<interface type='{kind}'><source {kind}='{name}'/><mac address='{mac}'/><model type='virtio'/></interface>")
        });
        let devices: String = disks.chain(links).collect();
        format!(
            "<domain type='{kind}'><name>{name}</name><uuid>{uuid}</uuid><metadata>\
             <skeg:skeg-machine xmlns:skeg='{NAMESPACE}' cluster='{cluster}' name='{name}' addresses='{addresses}'/>\
             </metadata><vcpu>{cpus}</vcpu><memory unit='MiB'>{memory}</memory>{backing}{os}\
             <features><acpi/>{features}</features><cpu mode='{cpu}'/><devices>{devices}{video}<serial type='pty'/>\
             <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng></devices></domain>"
        )
    }
}
