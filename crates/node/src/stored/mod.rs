//! A node's files as format 1 has them. Hosts keep such files for ever, so these examples never change.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skeg_protocol::{Identity, Installed, NODE_FORMAT, agent};

use crate::disk;
use crate::host::ledger::Ledger;
use crate::images::Mark;
use crate::service::store::Form;

#[track_caller]
fn assert_opens<T: Serialize + DeserializeOwned>(example: &str, newest: u32) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let open = |text: &str| {
        std::fs::write(&file, text).unwrap();
        disk::read_versioned::<T>(&file, newest).map(|found| json!(found)).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(open(example).unwrap(), example.parse::<Value>().unwrap());
    assert!(open(r#"{"format": 99}"#).unwrap_err().ends_with("it has format 99, which needs a newer skeg"));
}

#[test]
fn each_file_of_format_1_is_read_in_full_and_a_newer_one_is_refused() {
    assert_opens::<Identity>(include_str!("node.json"), NODE_FORMAT);
    assert_opens::<Ledger>(include_str!("host.json"), NODE_FORMAT);
    assert_opens::<Installed>(include_str!("service.json"), NODE_FORMAT);
    assert_opens::<Form>(include_str!("fallback.json"), NODE_FORMAT);
    assert_opens::<Mark>(include_str!("image.json"), NODE_FORMAT);
    assert_opens::<agent::Config>(include_str!("agent.json"), agent::FORMAT);
}
