//! The container runtime.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_protocol::{CNI_PLUGINS, Facts, Probe, ProgramName, Service, paths};
use skeg_spec::Source;

use crate::builder::Builder;
use crate::toml_text;

/// Each of these probes for a file system or makes folders at start, and Kubernetes needs none of them.
const UNUSED_PLUGINS: [&str; 6] = [
    "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.blockfile",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
];

pub(crate) fn containerd(mut service: Builder) -> Result<Service> {
    for program in service.programs.clone() {
        let (folder, executables): (_, &[&str]) = match program.name {
            ProgramName::Containerd => (paths::BIN, &["containerd-shim-runc-v2", "ctr"]),
            // When this runc runs itself again, it finds its library by the link.
            ProgramName::Runc if service.target.release.source == Source::Packages => {
                (paths::BIN, &["runc", "libseccomp.so.2"])
            }
            ProgramName::Runc => (paths::BIN, &["runc"]),
            _ => (paths::CNI_BIN, &CNI_PLUGINS),
        };
        executables.iter().for_each(|executable| service.link(folder, program, executable));
    }
    let proxy = &service.cluster.spec.proxy;
    for (name, url) in [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)] {
        service.env.extend(url.clone().map(|url| (name.into(), url)));
    }
    let major = service.programs.first().map_or(2, |program| program.version.major);
    let registry = crate::registries::configure(&mut service, major)?;
    let (facts, sandbox) = (service.target.facts, &service.target.release.sandbox.reference);
    let config = config(major, facts, has_systemd_cgroups(&service), sandbox, registry);
    let config = service.overridden(config);
    let config = toml_text::document(&config).context("containerd's configuration cannot be written as TOML")?;
    let config = service.private_file("/etc/containerd/config.toml", config);
    service.flag("config", config);
    service.apply_flag_overrides();
    service.finish(&["containerd"], Probe::UnixSocket(paths::CONTAINERD_SOCKET.into()))
}

/// The runtime and the kubelet must have one driver, so the user's choice for the kubelet counts for both.
fn has_systemd_cgroups(service: &Builder) -> bool {
    let spec = service.cluster.spec;
    let of_pool = service.target.member.pool(spec).map(|pool| pool.kubelet);
    let kubelets = || of_pool.into_iter().chain([&spec.components.kubelet]);
    let by_flag = kubelets().find_map(|kubelet| kubelet.flags.get("cgroup-driver").map(String::as_str));
    let chosen = by_flag.or_else(|| kubelets().find_map(|kubelet| kubelet.config.get("cgroupDriver")?.as_str()));
    chosen.map_or(service.target.facts.systemd, |driver| driver == "systemd")
}

fn config(major: u32, facts: &Facts, systemd: bool, sandbox: &str, registry: Value) -> Value {
    let runc = json!({"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": systemd}});
    let mut runtime = json!({
        "containerd": {"runtimes": {"runc": runc}},
        "cni": {"conf_dir": paths::CNI_CONFIG},
        "enable_selinux": facts.selinux,
        "restrict_oom_score_adj": !facts.can_raise_limits,
    });
    if major == 1 {
        runtime["sandbox_image"] = sandbox.into();
        runtime["registry"] = registry;
        // Debian's build looks elsewhere by default.
        runtime["cni"]["bin_dir"] = paths::CNI_BIN.into();
        return json!({"version": 2, "disabled_plugins": UNUSED_PLUGINS, "plugins": {"io.containerd.grpc.v1.cri": runtime}});
    }
    let images = json!({"pinned_images": {"sandbox": sandbox}, "registry": registry});
    let plugins = json!({"io.containerd.cri.v1.runtime": runtime, "io.containerd.cri.v1.images": images});
    json!({"version": 3, "disabled_plugins": UNUSED_PLUGINS, "plugins": plugins})
}
