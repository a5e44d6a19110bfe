//! The keys that make a cluster that cluster.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::{Authority, KeyPair, Profile};

/// Text that debug output never shows.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Which of a cluster's authorities signs a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Issuer {
    Cluster,
    Etcd,
    FrontProxy,
}

impl Issuer {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    /// Its files' name in a node's folder of certificates, as kubeadm has it.
    pub fn stem(self) -> &'static str {
        match self {
            Self::Cluster => "ca",
            Self::Etcd => "etcd/ca",
            Self::FrontProxy => "front-proxy-ca",
        }
    }

    pub(crate) fn common_name(self) -> &'static str {
        match self {
            Self::Cluster => "kubernetes",
            Self::Etcd => "etcd-ca",
            Self::FrontProxy => "front-proxy-ca",
        }
    }
}

/// Signs service-account tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SigningKey {
    pub private: Secret,
    pub public: String,
}

/// Encrypts Secrets at rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncryptionKey {
    pub name: String,
    /// 32 bytes, in base64.
    pub secret: Secret,
    /// Whether `secret` holds the rules of an adopted cluster instead, keys and all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
}

/// Each list starts with the key in use; any others are still, or already, trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub cluster: Vec<Authority>,
    pub etcd: Vec<Authority>,
    pub front_proxy: Vec<Authority>,
    pub service_account: Vec<SigningKey>,
    pub encryption: Vec<EncryptionKey>,
}

impl SigningKey {
    pub fn generate() -> Result<Self> {
        let key = rcgen::KeyPair::generate()?;
        Ok(Self { private: key.serialize_pem().into(), public: key.public_key_pem() })
    }
}

impl EncryptionKey {
    pub fn generate() -> Result<Self> {
        Ok(Self { name: random_hex::<4>()?, secret: BASE64_STANDARD.encode(random::<32>()?).into(), inherited: false })
    }
}

impl Keys {
    pub fn generate() -> Result<Self> {
        Ok(Self {
            cluster: vec![Authority::generate(Issuer::Cluster.common_name())?],
            etcd: vec![Authority::generate(Issuer::Etcd.common_name())?],
            front_proxy: vec![Authority::generate(Issuer::FrontProxy.common_name())?],
            service_account: vec![SigningKey::generate()?],
            encryption: vec![EncryptionKey::generate()?],
        })
    }

    fn authorities(&self, issuer: Issuer) -> &[Authority] {
        match issuer {
            Issuer::Cluster => &self.cluster,
            Issuer::Etcd => &self.etcd,
            Issuer::FrontProxy => &self.front_proxy,
        }
    }

    pub(crate) fn authorities_mut(&mut self, issuer: Issuer) -> &mut Vec<Authority> {
        match issuer {
            Issuer::Cluster => &mut self.cluster,
            Issuer::Etcd => &mut self.etcd,
            Issuer::FrontProxy => &mut self.front_proxy,
        }
    }

    /// Whether these are `earlier`, or what recent rotations have made of them.
    pub fn descend_from(&self, earlier: &Self) -> bool {
        let follows = |ours: &Authority| earlier.cluster.iter().any(|theirs| ours == theirs || ours.succeeds(theirs));
        self.cluster.iter().any(follows)
    }

    /// The authority that signs now.
    pub fn signer(&self, issuer: Issuer) -> &Authority {
        &self.authorities(issuer)[0]
    }

    /// Every trusted certificate of `issuer`, the signer's first.
    pub fn trust(&self, issuer: Issuer) -> String {
        self.authorities(issuer).iter().map(|authority| format!("{}\n", authority.certificate.trim_end())).collect()
    }

    pub fn issue(&self, profile: &Profile) -> Result<KeyPair> {
        self.signer(profile.issuer).issue(profile)
    }
}

pub(crate) fn read_key(key: &Secret) -> Result<rcgen::KeyPair> {
    crate::adopt::read_any_key(key.expose()).context("cannot read the key")
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(bytes)
}

/// `N` random bytes, in hexadecimal.
pub fn random_hex<const N: usize>() -> Result<String> {
    random::<N>().map(hex::encode)
}
