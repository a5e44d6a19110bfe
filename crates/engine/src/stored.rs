//! Opens the documents that an earlier, or a later, skeg has stored.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads a document whose field `format` is at most `newest`. `what` names it in errors.
pub(crate) fn open<T: DeserializeOwned>(what: &str, document: &Value, newest: u32) -> Result<T> {
    let format = document["format"].as_u64().with_context(|| format!("{what} has no format version"))?;
    ensure!(format <= newest.into(), "{what} has format {format}, which needs a newer skeg");
    T::deserialize(document).with_context(|| format!("{what} is damaged, or a newer skeg has written it"))
}

/// A document as a released skeg wrote it, with every field. These files never change.
#[cfg(test)]
pub(crate) fn example(name: &str) -> Value {
    let path = format!("{}/stored/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `rewrite` opens the example and stores it again. `pointer` leads to the object that has its `format`.
#[cfg(test)]
#[track_caller]
pub(crate) fn assert_is_versioned(name: &str, pointer: &str, rewrite: impl Fn(Value) -> Result<Value>) {
    assert_eq!(rewrite(example(name)).unwrap(), example(name));
    for (field, complaint) in [("format", "has format 99, which needs a newer skeg"), ("novelty", "a newer skeg")] {
        let mut newer = example(name);
        newer.pointer_mut(pointer).unwrap()[field] = 99.into();
        let error = rewrite(newer).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
