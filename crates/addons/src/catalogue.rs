//! Add-ons by name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_spec::Addon;

static ENTRIES: LazyLock<BTreeMap<String, Value>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("catalogue.yaml")).expect("the catalogue is valid YAML"));

/// What an entry says for one version. Its values and objects still hold their `$` texts.
#[derive(Default)]
pub(crate) struct Entry {
    pub addon: Addon,
    pub objects: Vec<Value>,
}

/// `version` defaults to the catalogue's own.
pub(crate) fn entry(name: &str, version: Option<&str>) -> Result<Entry> {
    let mut entry = ENTRIES.get(name).context("it is not in the catalogue")?.clone();
    let listed = entry["version"].as_str().context("its entry has no version")?.to_owned();
    let version = version.map_or(&*listed, |version| version.trim_start_matches('v'));
    texts(&mut entry)
        .into_iter()
        .for_each(|text| *text = text.as_str().unwrap_or_default().replace("{version}", version).into());
    (entry["name"], entry["version"]) = (name.into(), version.into());
    let mut take =
        |key| entry.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or(Value::Array(Vec::new()));
    let (pins, objects): (Vec<String>, _) =
        (serde_json::from_value(take("sha256"))?, serde_json::from_value(take("objects"))?);
    let mut addon: Addon = serde_json::from_value(entry)?;
    let urls = addon.urls.iter_mut().chain(addon.chart.iter_mut().flat_map(|chart| &mut chart.url));
    urls.zip(pins).filter(|_| version == listed).for_each(|(url, pin)| *url += &format!("#sha256={pin}"));
    Ok(Entry { addon, objects })
}

/// Replaces each text `$a.b` with what `facts` has there.
pub(crate) fn fill(template: &mut Value, facts: &Value) -> Result<()> {
    for text in texts(template) {
        if let Some(name) = text.as_str().and_then(|text| text.strip_prefix('$')) {
            let fact = facts.pointer(&format!("/{}", name.replace('.', "/")));
            *text = fact.with_context(|| format!("it needs `{name}`"))?.clone();
        }
    }
    Ok(())
}

fn texts(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(texts).collect(),
        Value::Object(entries) => entries.values_mut().flat_map(texts).collect(),
        Value::String(_) => vec![value],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use skeg_spec::{CATALOGUE, Cluster, Plugin};

    use super::*;

    #[test]
    fn every_name_that_the_file_accepts_has_an_entry_that_the_file_would_accept() {
        let mut names: Vec<_> =
            CATALOGUE.into_iter().chain(Plugin::ADDONS.into_iter().flat_map(Plugin::addon)).collect();
        names.sort();
        assert_eq!(names, ENTRIES.keys().collect::<Vec<_>>());
        let mut cluster = Cluster::named("all");
        cluster.spec.addons =
            names.iter().map(|name| Addon { version: None, ..entry(name, None).unwrap().addon }).collect();
        cluster.check().unwrap();
    }

    #[test]
    fn a_pin_holds_only_for_the_listed_version() {
        assert!(entry("flannel", None).unwrap().addon.urls[0].contains("#sha256="));
        let other = entry("flannel", Some("v0.1.2")).unwrap().addon;
        assert!(other.urls[0].ends_with("/v0.1.2/Documentation/kube-flannel.yml"));
    }

    #[test]
    fn the_entries_without_pins_are_those_that_the_manual_names() {
        let unpinned = ENTRIES.iter().filter(|(_, entry)| entry["sha256"].is_null()).map(|(name, _)| name);
        assert_eq!(Vec::from_iter(unpinned), ["cert-manager", "flux", "traefik"]);
    }

    #[test]
    fn an_entry_names_the_value_that_it_lacks() {
        let mut pool = entry("metallb", None).unwrap().objects.remove(0);
        assert_eq!(fill(&mut pool, &json!({"values": {}})).unwrap_err().to_string(), "it needs `values.addresses`");
        fill(&mut pool, &json!({"values": {"addresses": ["10.0.0.0/28"]}})).unwrap();
        assert_eq!(pool["spec"]["addresses"], json!(["10.0.0.0/28"]));
    }
}
