//! Helm charts and catalogue entries.

use super::registries::secret_file;
use crate::draft::{Out, map};
use crate::source::Node;

/// Parts of the names of charts that bring a pod network.
const NETWORKS: [&str; 7] = ["antrea", "calico", "cilium", "flannel", "kube-ovn", "kube-router", "tigera"];

/// Has the user put the value of `source` in a file. `path` has dots between its keys.
pub fn secret_value(addon: &mut Out, name: &str, path: &str, source: &Node) {
    let file = secret_file(&format!("{name}.{path}"));
    source.leave(format!("no secret is copied; put it in the file `{file}`"));
    addon.at("secretValues").key(path).merge(file);
}

/// Adds a chart's `values` to the add-on `name`. Each secret among them becomes a reference to a file.
pub fn values(addon: &mut Out, name: &str, values: &Node) {
    let mut on_secret = |path: &[String], source: &Node| {
        // A dotted name cannot hold a key with a dot.
        if !path.iter().any(|key| key.contains('.')) {
            secret_value(addon, name, &path.join("."), source);
        }
    };
    if !values.entries().is_empty() {
        let copy = Out::copy(values, &mut Vec::new(), &mut on_secret);
        addon.set("values", copy);
    }
}

/// A chart in a repository. Without an exact version there is none, and `source` is left.
pub fn chart(source: &Node, repository: impl Into<Out>, name: impl Into<Out>) -> Option<Out> {
    let version = Out::from(source.get("version"));
    if version.is_nothing() {
        source.leave("an add-on needs the chart's exact version; add one, and import again");
        return None;
    }
    Some(map! {"repository": repository.into(), "name": name.into(), "version": version})
}

pub fn from_catalogue(spec: &mut Out, source: &Node, name: &str, settings: Out) {
    let mut addon = map! {"name": name};
    addon.merge(settings);
    spec.at("addons").push(Out::of(source, addon));
}

/// A pod network has to come before all else, and before an upgrade changes a node.
pub fn add_chart(spec: &mut Out, source: &Node, mut addon: Out, chart_name: &str) {
    let has_none = spec.get("network.plugin").and_then(Out::as_str) == Some("none");
    if has_none && NETWORKS.iter().any(|network| chart_name.contains(network)) {
        addon.set("phase", "early");
    }
    spec.at("addons").push(Out::of(source, addon));
}
