//! containerd's own configuration.

use super::OWN_VERSIONS;
use super::components::config_value;
use super::registries::{ALWAYS_VERIFIED, Registries};
use crate::draft::Out;
use crate::source::Node;

const CRI: &str = "io.containerd.grpc.v1.cri";
/// containerd 2 has two plug-ins in place of that one.
const RUNTIME: &str = "io.containerd.cri.v1.runtime";
const IMAGES: &str = "io.containerd.cri.v1.images";
const OF_IMAGES: [&str; 7] = [
    "disable_snapshot_annotations",
    "discard_unpacked_layers",
    "image_decryption",
    "image_pull_progress_timeout",
    "max_concurrent_downloads",
    "snapshotter",
    "stats_collect_period",
];

/// `host_path` gives the file of this machine that a path on a node shows.
pub fn configure(
    spec: &mut Out,
    registries: &mut Registries,
    config: &Node,
    host_path: &dyn Fn(&str) -> Option<String>,
) {
    let target = spec.at("components.containerd.config");
    for (key, value) in config.entries() {
        match &**key {
            "plugins" => {}
            "version" => value.take(),
            "root" | "state" | "grpc" => value.leave("skeg decides where containerd keeps its data and its socket"),
            _ => target.key(key).merge(config_value(value)),
        }
    }
    for (plugin, settings) in config.get("plugins").entries() {
        let plugin = if &**plugin == "cri" { CRI } else { plugin };
        for (key, value) in settings.entries() {
            match (plugin, &**key) {
                (CRI | IMAGES, "registry") => registry(registries, value, host_path),
                (CRI, "sandbox_image") | (IMAGES, "pinned_images") => value.leave(OWN_VERSIONS),
                (CRI, _) => {
                    let plugins = target.key("plugins");
                    plugins.key(CRI).key(key).merge(config_value(value));
                    repeat_for_version_2(plugins, key, value);
                }
                _ => target.key("plugins").key(plugin).key(key).merge(config_value(value)),
            }
        }
    }
}

/// Which containerd a cluster gets depends on its source, and each ignores the other's sections.
fn repeat_for_version_2(plugins: &mut Out, key: &str, value: &Node) {
    if key != "containerd" {
        let plugin = if OF_IMAGES.contains(&key) { IMAGES } else { RUNTIME };
        return plugins.key(plugin).key(key).merge(config_value(value));
    }
    for (key, value) in value.entries() {
        let section =
            if OF_IMAGES.contains(&&**key) { plugins.key(IMAGES) } else { plugins.key(RUNTIME).key("containerd") };
        section.key(key).merge(config_value(value));
    }
}

fn registry(registries: &mut Registries, source: &Node, host_path: &dyn Fn(&str) -> Option<String>) {
    source
        .get("config_path")
        .leave("skeg writes the files of that folder itself; list their hosts under `spec.registries`");
    for (host, mirror) in source.get("mirrors").entries() {
        mirror.get("endpoint").items().iter().for_each(|url| registries.mirror(host, url));
    }
    for (host, settings) in source.get("configs").entries() {
        registries.login(host, &settings.get("auth"));
        settings.get("tls.insecure_skip_verify").leave_unless(&["false"], ALWAYS_VERIFIED);
        let authority = settings.get("tls.ca_file");
        match authority.read().and_then(host_path) {
            Some(path) => registries.host(host).set("caFile", Out::of(&authority, path)),
            None => {
                authority.leave("this is a path on a node; give the file on this machine as the registry's `caFile`")
            }
        }
    }
}
