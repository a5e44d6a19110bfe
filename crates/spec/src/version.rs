//! Release numbers.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The oldest Kubernetes minor that skeg runs.
pub const OLDEST_MINOR: u32 = 31;
/// The newest tested Kubernetes release.
pub const DEFAULT_VERSION: Version = Version::new(1, 34, 3);

/// An exact release of Kubernetes or of another program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// A Kubernetes release, or the newest patch of a minor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("format" = "version"))]
pub struct VersionRequest {
    pub minor: u32,
    pub patch: Option<u32>,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }
}

impl VersionRequest {
    pub fn exact(self) -> Option<Version> {
        self.patch.map(|patch| Version::new(1, self.minor, patch))
    }

    pub fn admits(self, version: Version) -> bool {
        self.minor == version.minor && self.patch.is_none_or(|patch| patch == version.patch)
    }
}

impl From<Version> for VersionRequest {
    fn from(version: Version) -> Self {
        Self { minor: version.minor, patch: Some(version.patch) }
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    text.strip_prefix('v').unwrap_or(text).split('.').map(|part| part.parse().ok()).collect()
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match numbers(text).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(format!("`{text}` is not a version such as {DEFAULT_VERSION}")),
        }
    }
}

impl FromStr for VersionRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match numbers(text).as_deref() {
            Some(&[1, minor]) => Ok(Self { minor, patch: None }),
            Some(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(format!("`{text}` is not a Kubernetes version such as 1.34 or {DEFAULT_VERSION}")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.exact() {
            Some(version) => version.fmt(f),
            None => write!(f, "1.{}", self.minor),
        }
    }
}

/// Lets serde store a type as the text that people write.
macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )*};
}

stored_as_text!(Version, VersionRequest, crate::Span);
