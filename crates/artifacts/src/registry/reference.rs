//! The names of images.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use skeg_spec::{Registry, is_registry_host, is_repository_path};

use crate::digest::hexadecimal;

/// An image's name, with all that a short one leaves out. It displays as containerd knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub(crate) host: String,
    pub(crate) repository: String,
    /// A tag, or a digest, which wins where a name has both.
    pub(crate) version: String,
}

impl Reference {
    pub(crate) fn is_pinned(&self) -> bool {
        self.version.contains(':')
    }

    /// Whether Kubernetes pulls it at every start unless told otherwise.
    pub fn is_latest(&self) -> bool {
        self.version == "latest"
    }

    /// The same image below `HOST[/PATH]`, which takes the place of its registry.
    pub fn moved_to(&self, place: &str) -> Result<Self> {
        let (name, prefix) = (self.to_string(), format!("{place}/"));
        match name.starts_with(&prefix) {
            true => Ok(self.clone()),
            false => format!("{place}{}", &name[self.host.len()..]).parse(),
        }
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
            digest.map(hexadecimal).transpose()?;
            let (host, rest) = match name.split_once('/').filter(|(host, _)| is_registry_host(host)) {
                Some(("index.docker.io", rest)) => (Registry::DOCKER_HUB, rest),
                parts => parts.unwrap_or((Registry::DOCKER_HUB, name)),
            };
            let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
            ensure!(is_repository_path(repository), "its repository is not valid");
            let is_plain = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            ensure!(is_plain && (1..=128).contains(&tag.len()) && !tag.starts_with(['.', '-']), "its tag is not valid");
            let library = if host == Registry::DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
            let (repository, version) = (format!("{library}{repository}"), digest.unwrap_or(tag).into());
            Ok(Self { host: host.into(), repository, version })
        };
        read().with_context(|| format!("{text:?} is not an image's name"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}{}{}", self.host, self.repository, if self.is_pinned() { '@' } else { ':' }, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_containerd_does_and_move_once() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, whole, moved) in [
            ("nginx", "docker.io/library/nginx:latest", "r.test/k/library/nginx:latest"),
            ("team/app:1", "docker.io/team/app:1", "r.test/k/team/app:1"),
            ("[fd00::1]:5000/app", "[fd00::1]:5000/app:latest", "r.test/k/app:latest"),
            ("r.test/k/app:1", "r.test/k/app:1", "r.test/k/app:1"),
            (&format!("q.io/a:1@{digest}"), &format!("q.io/a@{digest}"), &format!("r.test/k/a@{digest}")),
        ] {
            let name: Reference = short.parse().unwrap();
            assert_eq!([name.to_string(), name.moved_to("r.test/k").unwrap().to_string()], [whole, moved]);
        }
        for bad in ["", "App", "a/../b", "a:", "a:1?x", "a@sha256:0", "https://q.io/a"] {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }
}
