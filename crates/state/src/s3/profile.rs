//! One profile of `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::text_variable;
use crate::disk::found;
use crate::variable;

pub struct Profile {
    pub name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    /// The one that `name` or else `AWS_PROFILE` names, which must exist, or else the default.
    pub fn named(name: Option<&str>) -> Result<Self> {
        let name = name.map(String::from).or(text_variable("AWS_PROFILE")).unwrap_or_else(|| "default".into());
        let config = file("AWS_CONFIG_FILE", "config")?;
        let sections = [
            section(&config, "default").filter(|_| name == "default"),
            section(&config, &format!("profile {name}")),
            section(&file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?, &name),
        ];
        ensure!(name == "default" || sections.iter().any(Option::is_some), "there is no AWS profile `{name}`");
        Ok(Self { name, settings: sections.into_iter().flatten().flatten().collect() })
    }

    /// Only the keys of a file's `default` profile. Its other settings could run a command, or name an endpoint.
    pub fn keys_in(path: &Path) -> Result<Self> {
        let unusable =
            || skeg_spec::BadInput(format!("cannot read the keys of a `[default]` profile from {}", path.display()));
        let text = std::fs::File::open(path).and_then(skeg_spec::read_text).with_context(unusable)?;
        let mut settings = section(&text, "default").unwrap_or_default();
        settings.retain(|key, _| matches!(&**key, "aws_access_key_id" | "aws_secret_access_key" | "aws_session_token"));
        let profile = Self { name: "default".into(), settings };
        profile.get("aws_access_key_id").map(|_| profile).with_context(unusable)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.settings.get(key).filter(|value| !value.is_empty()).cloned()
    }

    /// The first of `variables` that is set, or else the profile's `key`.
    pub fn setting(&self, variables: &[&str], key: &str) -> Option<String> {
        variables.iter().find_map(|name| text_variable(name)).or_else(|| self.get(key))
    }

    /// Further authorities to trust, in PEM.
    pub fn ca_bundle(&self) -> Result<Option<Vec<u8>>> {
        let read = |path: String| std::fs::read(&path).with_context(|| format!("cannot read the CA bundle {path}"));
        self.setting(&["AWS_CA_BUNDLE"], "ca_bundle").map(read).transpose()
    }
}

fn file(path_variable: &str, name: &str) -> Result<String> {
    let path = variable(path_variable).map(PathBuf::from);
    let Some(path) = path.or_else(|| Some(std::env::home_dir()?.join(".aws").join(name))) else {
        return Ok(String::new());
    };
    Ok(found(std::fs::File::open(&path).and_then(skeg_spec::read_text), &path)?.unwrap_or_default())
}

/// Leaves out settings that are nested under another, such as those of `s3 =`.
fn section(text: &str, name: &str) -> Option<HashMap<String, String>> {
    let (mut settings, mut inside, mut depth) = (None::<HashMap<_, _>>, false, usize::MAX);
    for line in text.lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if let Some((header, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (inside, depth) = (header.split_whitespace().eq(name.split_whitespace()), usize::MAX);
            if inside {
                settings.get_or_insert_default();
            }
        } else if inside
            && indent <= depth
            && !content.starts_with(['#', ';'])
            && let Some((key, value)) = content.split_once('=')
        {
            depth = indent;
            settings.get_or_insert_default().insert(key.trim().to_ascii_lowercase(), value.trim().into());
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credentials_file_gives_keys_and_nothing_else() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |keys: &str| {
            let text = format!("[default]\r\ncredential_process = true\r\nendpoint_url = https://a.test\r\n{keys}");
            std::fs::write(&file, text).unwrap();
            Profile::keys_in(file.path())
        };
        assert_eq!(read("aws_access_key_id = a").unwrap().settings, [("aws_access_key_id".into(), "a".into())].into());
        assert!(read("[other]\naws_access_key_id = a").is_err_and(|error| error.is::<skeg_spec::BadInput>()));
    }
}
