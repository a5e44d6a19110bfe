//! The values that the user gives an add-on.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use skeg_spec::Addon;

use crate::documents;

pub(crate) struct Given {
    /// The weakest first.
    layers: Vec<Value>,
    secrets: Vec<(String, String)>,
}

impl Given {
    pub fn read(addon: &Addon) -> Result<Self> {
        let mut layers = Vec::new();
        for file in &addon.values_files {
            let found = documents::parse(&documents::read(file)?).with_context(|| file.display().to_string())?;
            ensure!(found.iter().all(Value::is_object), "{} is not a mapping of values", file.display());
            layers.extend(found);
        }
        layers.push(addon.values.clone().into());
        let secrets = addon.secret_values.iter().map(|(name, file)| {
            let text = documents::read(file)?;
            // An editor ends a password with a line end, while that of a PEM file belongs to it.
            let line = text.trim_end_matches(['\r', '\n']);
            ensure!(!line.is_empty(), "{} is empty", file.display());
            Ok((name.clone(), if line.contains('\n') { text } else { line.to_owned() }))
        });
        Ok(Self { layers, secrets: secrets.collect::<Result<_>>()? })
    }

    /// The values, on top of `defaults`.
    pub fn over(&self, mut defaults: Value) -> Result<Value> {
        self.layers.iter().for_each(|layer| overlay(&mut defaults, layer.clone()));
        for (name, secret) in &self.secrets {
            let place = name.split('.').try_fold(&mut defaults, child);
            *place.with_context(|| format!("there is no place for the secret value `{name}`"))? = secret.clone().into();
        }
        Ok(defaults)
    }

    /// Each secret value in the forms that a message could hold.
    pub fn take_secrets(&mut self) -> Vec<String> {
        let forms = |(_, secret): (_, String)| {
            let quoted = Value::from(&*secret).to_string();
            [BASE64_STANDARD.encode(&secret), quoted[1..quoted.len() - 1].to_owned(), secret]
        };
        self.secrets.drain(..).flat_map(forms).collect()
    }
}

fn child<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value> {
    match parent {
        Value::Array(items) => {
            let item = key.parse().ok().and_then(|index: usize| items.get_mut(index));
            item.with_context(|| format!("the list has no item `{key}`"))
        }
        Value::Object(_) | Value::Null => Ok(&mut parent[key]),
        _ => bail!("what should hold `{key}` is a single value"),
    }
}

/// Unlike a merge patch, it keeps each `null`, with which Helm removes one of a chart's defaults.
pub(crate) fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.into_iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, top) => *base = top,
    }
}
