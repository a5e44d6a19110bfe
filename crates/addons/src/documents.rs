//! From files and text to objects, and back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

pub(crate) const MOST_BYTES: u64 = 64 << 20;
/// Links can make a folder hold itself.
const MOST_DEPTH: usize = 32;

pub(crate) fn read(file: &Path) -> Result<String> {
    let reading = || {
        let opened = File::open(file)?;
        ensure!(opened.metadata()?.len() <= MOST_BYTES, "it is larger than {} MiB", MOST_BYTES >> 20);
        Ok(skeg_spec::read_text_within(opened, MOST_BYTES)?)
    };
    reading().with_context(|| format!("cannot read {}", file.display()))
}

/// The files below a folder in the order of their names, or the file itself. `enter` chooses among names.
pub(crate) fn files(path: &Path, enter: fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let (mut found, mut unread) = (Vec::new(), vec![(path.to_owned(), 0)]);
    while let Some((next, depth)) = unread.pop() {
        ensure!(depth <= MOST_DEPTH, "{} is nested more than {MOST_DEPTH} folders deep", path.display());
        if !next.is_dir() {
            found.push(next);
            continue;
        }
        for entry in fs::read_dir(&next).with_context(|| format!("cannot read {}", next.display()))? {
            let entry = entry?;
            unread.extend(enter(&entry.file_name().to_string_lossy()).then(|| (entry.path(), depth + 1)));
        }
    }
    found.sort();
    Ok(found)
}

/// The objects of one file, or of the YAML and JSON files below a folder.
pub(crate) fn objects_at(path: &Path) -> Result<Vec<Value>> {
    let is_manifest = |file: &PathBuf| {
        file == path
            || file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    };
    let mut found = Vec::new();
    for file in files(path, |name| !name.starts_with('.'))?.into_iter().filter(is_manifest) {
        found.extend(objects(&read(&file)?).with_context(|| file.display().to_string())?);
    }
    Ok(found)
}

/// Reads as kubectl does: `0644` is octal, `no` is false, and the last of repeated keys wins.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    if let Ok(document) = serde_json::from_str(text) {
        return Ok(vec![document]);
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 5_000_000, max_events: 10_000_000, max_depth: 100 },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // The lines around a mistake may be a Secret's.
        with_snippet: false,
    };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// One document that kubectl and Flux read as it was given: YAML, or JSON where a block scalar would not do.
pub fn to_yaml(document: &Value) -> Result<String> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    let text = serde_saphyr::to_string_with_options(document, options)?;
    if !has_leading_tab(document) && parse(&text).is_ok_and(|read| read == std::slice::from_ref(document)) {
        return Ok(text);
    }
    Ok(format!("{document:#}\n"))
}

/// Go's parser takes a tab at the start of a block scalar for faulty indentation.
fn has_leading_tab(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_leading_tab),
        Value::Object(entries) => entries.values().any(has_leading_tab),
        _ => value.as_str().is_some_and(|text| text.trim_start_matches('\n').starts_with('\t')),
    }
}

/// The Kubernetes objects of YAML or JSON text, with lists taken apart.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for (index, mut document) in parse(text)?.into_iter().enumerate() {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = match document.get_mut("items").filter(|_| is_list) {
            Some(items) => items.as_array_mut().map(std::mem::take).unwrap_or_default(),
            None => vec![document],
        };
        for object in items {
            check(&object).with_context(|| format!("document {}", index + 1))?;
            found.push(object);
        }
    }
    Ok(found)
}

/// Each of these ends up in a URL.
pub(crate) fn check(object: &Value) -> Result<()> {
    ensure!(
        object["kind"] != "Kustomization"
            || object["apiVersion"].as_str().is_some_and(|api| !api.starts_with("kustomize.config.")),
        "it is a kustomization; name its folder in `kustomize`"
    );
    for (field, others) in [("apiVersion", "./-"), ("kind", "-")] {
        let text = object[field].as_str().unwrap_or_default();
        let is_sound = text
            .split('/')
            .all(|part| part.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter.is_ascii_digit()))
            && text.matches('/').count() < 2
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter));
        ensure!(is_sound, "it has no usable `{field}`");
    }
    let is_name = |name: &str| {
        !matches!(name, "" | "." | "..") && !name.contains(|letter: char| letter.is_control() || "/%".contains(letter))
    };
    let metadata = &object["metadata"];
    ensure!(metadata["name"].as_str().is_some_and(is_name), "it has no usable `metadata.name`");
    let namespace = &metadata["namespace"];
    let is_usable = namespace.is_null() || namespace.as_str().is_some_and(|name| name.is_empty() || is_name(name));
    ensure!(is_usable, "it has no usable `metadata.namespace`");
    for field in ["labels", "annotations"] {
        ensure!(metadata[field].is_null() || metadata[field].is_object(), "its `metadata.{field}` is not a mapping");
    }
    Ok(())
}

/// An object as people name it.
pub(crate) fn label(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    format!("{} `{}`", text(&object["kind"]), text(&object["metadata"]["name"]))
}

/// Leaves only what a server would hold just as it is written.
pub fn normalize(object: &mut Value) -> Result<()> {
    let is_secret = object["apiVersion"] == "v1" && object["kind"] == "Secret";
    let is_aggregated = object["kind"] == "ClusterRole" && object["aggregationRule"].is_object();
    let fields = object.as_object_mut().context("it is not a mapping")?;
    fields.retain(|key, _| key != "status" && !(is_aggregated && key == "rules"));
    let servers = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
    let metadata = fields["metadata"].as_object_mut().context("it has no metadata")?;
    metadata.retain(|key, value| !servers.contains(&key.as_str()) && !value.is_null() && value != "");
    if !is_secret {
        return Ok(());
    }
    // Server-side apply cannot remove a key that came through `stringData`. The server's complaints quote values.
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let entries = fields.remove(field).filter(|entries| !entries.is_null()).unwrap_or(serde_json::json!({}));
        for (key, value) in entries.as_object().with_context(|| format!("its `{field}` is not a mapping"))? {
            let text = if value.is_null() { Some("") } else { value.as_str() };
            let text = text.with_context(|| format!("`{field}.{key}` is not text; put it in quotes"))?;
            let bytes = match field {
                "data" => BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok(),
                _ => Some(text.into()),
            };
            let bytes = bytes.with_context(|| format!("`data.{key}` is not base64"))?;
            data.insert(key.clone(), BASE64_STANDARD.encode(bytes).into());
        }
    }
    fields.extend((!data.is_empty()).then(|| ("data".into(), data.into())));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_is_read_as_kubectl_reads_it() {
        let text = "# only a comment\n---\nmode: 0644\nready: yes\nname: a\nname: b\nsha: 1e999\n---\n";
        let found = parse(text).unwrap();
        assert_eq!((found.len(), &found[0]["mode"], &found[0]["ready"]), (1, &json!(420), &json!(true)));
        assert_eq!(found[0]["name"], "b");
    }

    #[test]
    fn text_is_written_so_that_it_stays_the_same_text() {
        for text in
            ["0644", "1.30", "1e3", "yes", "n", "on", "~", "", "1_000", "0x1f", " a\nb \n\n", "a\r\n\tb", "a: #"]
        {
            let document = json!({"text": text});
            assert_eq!(parse(&to_yaml(&document).unwrap()).unwrap(), [document]);
        }
        assert!(to_yaml(&json!({"list": ["\ta\nb"]})).unwrap().contains(r#""\ta\nb""#));
    }

    #[test]
    fn lists_are_unpacked_and_what_is_no_object_is_refused() {
        let list = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {name: a}}]}";
        assert_eq!(label(&objects(list).unwrap()[0]), "Pod `a`");
        for (text, wanted) in [
            ("just text", "document 1: it has no usable `apiVersion`"),
            ("{apiVersion: ../v1, kind: Pod, metadata: {name: a}}", "`apiVersion`"),
            ("{apiVersion: v1, kind: Pod, metadata: {name: a/status}}", "`metadata.name`"),
            ("{apiVersion: v1, kind: Pod, metadata: {generateName: a}}", "`metadata.name`"),
            ("resources: []\nkind: Kustomization", "name its folder in `kustomize`"),
        ] {
            assert!(format!("{:#}", objects(text).unwrap_err()).contains(wanted), "{text}");
        }
    }

    #[test]
    fn a_secret_keeps_only_data_and_no_message_quotes_it() {
        let secret = |rest: &str| {
            let mut secret =
                objects(&format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{rest}"))?.remove(0);
            normalize(&mut secret).map(|()| secret)
        };
        let both = secret("data: {a: eA==, b: eA==}\nstringData: {b: z}").unwrap();
        assert_eq!((&both["data"], both.get("stringData")), (&json!({"a": "eA==", "b": "eg=="}), None));
        for rest in ["stringData: {a: 97531}", "data: {a: '97531!'}", "stringData: {a: '97531}"] {
            assert!(!format!("{:#}", secret(rest).unwrap_err()).contains("97531"), "{rest}");
        }
    }
}
