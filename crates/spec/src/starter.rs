//! The files that `skeg init` prints.

use crate::DEFAULT_VERSION;

/// A commented cluster file for `provider`, if there is such a provider.
pub fn starter(provider: &str, name: &str) -> Option<String> {
    let template = match provider {
        "local" => include_str!("starters/local.yaml"),
        "ssh" => include_str!("starters/ssh.yaml"),
        "hetzner" => include_str!("starters/hetzner.yaml"),
        "aws" => include_str!("starters/aws.yaml"),
        "libvirt" => include_str!("starters/libvirt.yaml"),
        "kubevirt" => include_str!("starters/kubevirt.yaml"),
        _ => return None,
    };
    // In quotes, any name stays one piece of text.
    let name = serde_json::Value::from(name).to_string();
    Some(template.replace("$VERSION", &DEFAULT_VERSION.to_string()).replace("$NAME", &name))
}
