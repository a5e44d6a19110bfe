//! What kcli installs in a new cluster.

use std::collections::BTreeSet;

use super::parameters::Parameters;
use crate::draft::{Out, map};
use crate::settings::addons::from_catalogue;
use crate::source::Node;

/// kcli's names, and the catalogue's.
const KNOWN: [(&str, &str); 5] = [
    ("argocd", "argo-cd"),
    ("certmanager", "cert-manager"),
    ("metallb", "metallb"),
    ("multus", "multus"),
    ("registry", "registry"),
];
/// Parameters that stand for an app of their name, and whether that is on by default.
const SWITCHES: [(&str, bool); 6] = [
    ("multus", true),
    ("metallb", false),
    ("registry", false),
    ("ingress", true),
    ("nfs", true),
    ("policy_as_code", false),
];

pub fn convert(spec: &mut Out, parameters: &Parameters) {
    let switched = SWITCHES.iter().filter(|(name, default)| parameters.get(name).boolean().unwrap_or(*default));
    let switched = switched.map(|&(name, _)| (name.to_owned(), parameters.get(name)));
    let listed = parameters.get("apps");
    let listed = listed.items().iter().filter_map(|app| Some((app.text()?.to_owned(), app.clone())));
    let mut seen = BTreeSet::new();
    for (name, source) in switched.chain(listed).filter(|(name, _)| seen.insert(name.clone())) {
        app(spec, parameters, &name, &source);
    }
    for (key, value) in parameters.all() {
        if SWITCHES.iter().any(|(name, _)| key.starts_with(&format!("{name}_"))) || key.ends_with("_version") {
            value.otherwise("its app is off, or skeg's catalogue sets it up in its own way");
        }
    }
}

fn app(spec: &mut Out, parameters: &Parameters, name: &str, source: &Node) {
    match (name, KNOWN.iter().find(|(theirs, _)| *theirs == name)) {
        ("metallb", _) => {
            let ranges: Out = parameters.get("metallb_ranges").items().iter().collect();
            let ranges = ranges.or(["192.168.122.240-192.168.122.250"].into_iter().collect::<Out>());
            from_catalogue(spec, source, name, map! {"values.addresses": ranges});
        }
        (_, Some((_, ours))) => from_catalogue(spec, source, ours, Out::default()),
        ("ingress", _) => source.omit("the ingress controller that kcli installs by default is not in the catalogue; `traefik` is"),
        ("nfs", _) => source.omit(
            "skeg sets up no NFS server as kcli does by default; local volumes are built in, and the add-on `nfs` uses a server of yours",
        ),
        _ => source.omit("this app is not in skeg's catalogue; an add-on can bring its chart or manifests"),
    }
}
