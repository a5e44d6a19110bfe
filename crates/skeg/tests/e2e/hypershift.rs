//! `skeg hypershift`. No operator runs here: the tests write the statuses that it would.

mod compatibility;
mod inputs;
mod life;
mod reference;
mod rendering;

use serde_json::Value;

fn documents(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

/// The objects of a rendering, with the encryption key and the ending of a generated ID replaced.
fn masked(yaml: &str) -> Vec<Value> {
    let mut objects = documents(yaml);
    for object in &mut objects {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        if name.ends_with("-etcd-encryption-key") {
            assert_eq!(object["data"]["key"].as_str().unwrap().len(), 44, "32 bytes in base64");
            object["data"]["key"] = "RANDOM".into();
        }
        let ending = object["spec"]["infraID"].as_str().and_then(|id| id.strip_prefix(&format!("{name}-")));
        if ending.is_some_and(|ending| ending.len() == 5) {
            object["spec"]["infraID"] = format!("{name}-RANDOM").into();
        }
    }
    objects
}
