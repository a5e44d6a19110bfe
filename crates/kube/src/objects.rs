//! Keeping whole objects as they were rendered.

use anyhow::{Context, Result};
use http::Method;
use kube::core::{ApiResource, DynamicObject, Resource, TypeMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::Api;

/// The path of an object of a built-in kind.
pub fn object_path(object: &Value) -> Result<String> {
    let kind = TypeMeta::deserialize(object)?.try_into()?;
    let name = object["metadata"]["name"].as_str().context("an object has no name")?;
    let collection = DynamicObject::url_path(&ApiResource::from_gvk(&kind), object["metadata"]["namespace"].as_str());
    Ok(format!("{collection}/{name}"))
}

impl Api {
    /// Server-side apply. Fields that somebody else has changed are taken back.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = object_path(object)?;
        self.apply_at(&path, "", object).await.with_context(|| format!("cannot apply {path}"))
    }

    pub(crate) async fn apply_at(&self, path: &str, options: &str, object: &Value) -> Result<Value> {
        let target = format!("{path}?fieldManager=skeg&force=true&fieldValidation=Strict{options}");
        self.send(Method::PATCH, &target, "application/apply-patch+yaml", object).await
    }

    /// Whether the live object has everything that `object` says.
    pub async fn holds(&self, object: &Value) -> Result<bool> {
        Ok(self.get(&object_path(object)?).await?.is_some_and(|live| contains(&live, object)))
    }
}

/// The server adds defaults and drops empty values, so equality would never hold.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| contains(&live[key], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| live.iter().any(|live| contains(live, wanted)))
        }
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_and_others_additions_are_no_difference_but_edits_are() {
        let wanted = json!({"ports": [{"port": 53}], "group": "", "replicas": 2});
        assert!(contains(&json!({"ports": [{"port": 1}, {"port": 53, "protocol": "TCP"}], "replicas": 2}), &wanted));
        assert!(!contains(&json!({"ports": [{"port": 54}], "replicas": 2}), &wanted));
        assert!(!contains(&json!({"ports": [{"port": 53}], "replicas": 0}), &wanted));
    }
}
