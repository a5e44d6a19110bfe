//! Replacing a cluster's keys in stages. Each stage works beside the one before it, so holders can follow one by one.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{EncryptionKey, Issuer, Keys, SigningKey};

/// What can be rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    /// All three authorities.
    Ca,
    ServiceAccount,
    Encryption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The new keys are accepted, and the old ones still sign and encrypt.
    Trusting,
    /// The new keys sign and encrypt, and the old ones are still accepted.
    Signing,
    /// The old keys are gone from the lists.
    Retiring,
}

/// Until it retires them, the keys that it sets against each other are the first two of each list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub parts: BTreeSet<Part>,
    pub stage: Stage,
    /// How long programs get to read their new tokens before the old ones are refused.
    pub grace: Duration,
}

impl Rotation {
    pub fn begin(keys: &mut Keys, parts: BTreeSet<Part>, grace: Duration) -> Result<Self> {
        if parts.contains(&Part::Encryption) {
            keys.encryption.iter().try_for_each(EncryptionKey::check_replaceable)?;
        }
        for part in &parts {
            match part {
                Part::Ca => {
                    for issuer in Issuer::ALL {
                        let successor = keys.signer(issuer).successor(issuer)?;
                        keys.authorities_mut(issuer).insert(1, successor);
                    }
                }
                Part::ServiceAccount => keys.service_account.insert(1, SigningKey::generate()?),
                Part::Encryption => keys.encryption.insert(1, EncryptionKey::generate()?),
            }
        }
        Ok(Self { parts, stage: Stage::Trusting, grace })
    }

    pub fn is_at(&self, stage: Stage, part: Part) -> bool {
        self.stage == stage && self.parts.contains(&part)
    }

    /// The next stage, or `None` after the last. Every holder of `keys` must have taken up this one.
    #[must_use]
    pub fn advance(self, keys: &mut Keys) -> Option<Self> {
        let stage = match self.stage {
            Stage::Trusting => Stage::Signing,
            Stage::Signing => Stage::Retiring,
            Stage::Retiring => return None,
        };
        for part in &self.parts {
            match part {
                Part::Ca => Issuer::ALL.into_iter().for_each(|issuer| stage.arrange(keys.authorities_mut(issuer))),
                Part::ServiceAccount => stage.arrange(&mut keys.service_account),
                Part::Encryption => stage.arrange(&mut keys.encryption),
            }
        }
        Some(Self { stage, ..self })
    }
}

impl Stage {
    fn arrange<T>(self, list: &mut Vec<T>) {
        match self {
            Self::Trusting => {}
            Self::Signing => list.swap(0, 1),
            Self::Retiring => list.truncate(1),
        }
    }
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.parts.iter().map(|part| match part {
            Part::Ca => "ca",
            Part::ServiceAccount => "service-account",
            Part::Encryption => "encryption",
        });
        let stage = match self.stage {
            Stage::Trusting => "1 of 3, trust the new keys",
            Stage::Signing => "2 of 3, use the new keys",
            Stage::Retiring => "3 of 3, refuse the old keys",
        };
        write!(f, "the rotation of `{}` is at stage {stage}", names.collect::<Vec<_>>().join(","))
    }
}
