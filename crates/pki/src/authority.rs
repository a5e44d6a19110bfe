//! Issuing certificates.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose,
    PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::pem::parse_x509_pem;

use crate::inspect::blocks;
use crate::keys::read_key;
use crate::{Issuer, Secret};

/// Lets a host whose clock lags accept a certificate that was just made.
pub(crate) const BACKDATE: Duration = Duration::from_secs(300);
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Through how many rotations a running program can go on trusting the API.
const MOST_BRIDGES: usize = 4;

/// What a certificate says, apart from its key and dates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub issuer: Issuer,
    pub common_name: String,
    pub group: Option<String>,
    /// DNS names and bare addresses.
    pub names: Vec<String>,
    pub usage: Usage,
    pub lifetime: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Usage {
    Client,
    Server,
    Peer,
}

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPair {
    pub certificate: String,
    pub key: Secret,
}

/// A certificate authority, in PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    pub key: Secret,
    /// Its key as its predecessor certified it, then that one's, and so on. Servers present these, so that a program
    /// which read its trust before a rotation still accepts them. They give a predecessor's certificates no standing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub bridges: String,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = rcgen::KeyPair::generate()?;
        let certificate = authority_parameters(name)?.self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem().into(), bridges: String::new() })
    }

    /// The one among the certificates of `trust` that has this key.
    pub fn among(trust: &str, key: Secret) -> Result<Self> {
        let certificate = blocks(trust).find(|certificate| certifies(certificate, &key).unwrap_or(false));
        Ok(Self { certificate: certificate.context("the CA's key is not a trusted one")?, key, bridges: String::new() })
    }

    pub(crate) fn successor(&self, issuer: Issuer) -> Result<Self> {
        let name = format!("{}-{}", issuer.common_name(), crate::random_hex::<4>()?);
        let mut next = Self::generate(&name)?;
        // Pods know no other authority.
        if issuer == Issuer::Cluster {
            let mut params = authority_parameters(&name)?;
            params.use_authority_key_identifier_extension = true;
            let bridge = params.signed_by(&read_key(&next.key)?, &self.issuer()?)?.pem();
            next.bridges = [bridge].into_iter().chain(blocks(&self.bridges)).take(MOST_BRIDGES).collect();
        }
        Ok(next)
    }

    pub(crate) fn succeeds(&self, earlier: &Self) -> bool {
        let has_signed = |bridge: &str| {
            let (bridge, earlier) =
                (parse_x509_pem(bridge.as_bytes())?.1, parse_x509_pem(earlier.certificate.as_bytes())?.1);
            anyhow::Ok(bridge.parse_x509()?.verify_signature(Some(earlier.parse_x509()?.public_key()))?)
        };
        blocks(&self.bridges).any(|bridge| has_signed(&bridge).is_ok())
    }

    /// Makes a new key and its certificate.
    pub fn issue(&self, profile: &Profile) -> Result<KeyPair> {
        let key = rcgen::KeyPair::generate()?;
        Ok(KeyPair { certificate: self.certify(profile, &key)?, key: key.serialize_pem().into() })
    }

    /// Certifies a key that stays where it is.
    pub fn certify(&self, profile: &Profile, key: &impl PublicKeyData) -> Result<String> {
        let certificate = leaf_parameters(profile)?.signed_by(key, &self.issuer()?)?.pem();
        Ok(certificate + if profile.usage == Usage::Server { &self.bridges } else { "" })
    }

    /// What replaces the certificate file `old`, for the same key and with the same bridges.
    pub fn recertify(self, profile: &Profile, key: &Secret, old: &str) -> Result<String> {
        let bridges = blocks(old).skip(1).map(|bridge| format!("{}\n", bridge.trim_end())).collect();
        Self { bridges, ..self }.certify(profile, &read_key(key)?)
    }

    fn issuer(&self) -> Result<rcgen::Issuer<'static, rcgen::KeyPair>> {
        let key = read_key(&self.key).context("cannot read the CA's key")?;
        let matches = certifies(&self.certificate, &self.key).context("cannot read the CA's certificate")?;
        ensure!(matches, "the CA's key does not belong to its certificate");
        Ok(rcgen::Issuer::from_ca_cert_pem(&self.certificate, key)?)
    }
}

/// Whether the first certificate of a PEM text is for this key.
pub fn certifies(pem: &str, key: &Secret) -> Result<bool> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).context("not a PEM certificate")?;
    Ok(block.parse_x509()?.public_key().subject_public_key.data == read_key(key)?.der_bytes())
}

fn authority_parameters(name: &str) -> Result<CertificateParams> {
    let mut params = parameters(name, Vec::new(), AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    Ok(params)
}

pub(crate) fn leaf_parameters(profile: &Profile) -> Result<CertificateParams> {
    let mut params = parameters(&profile.common_name, profile.names.clone(), profile.lifetime)?;
    if let Some(group) = &profile.group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.extended_key_usages = match profile.usage {
        Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
        Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
        Usage::Peer => vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
    };
    Ok(params)
}

fn parameters(common_name: &str, names: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.serial_number = Some(crate::keys::random::<16>()?.to_vec().into());
    let now = OffsetDateTime::now_utc();
    let end = lifetime.try_into().ok().and_then(|lifetime| now.checked_add(lifetime));
    (params.not_before, params.not_after) = (now - BACKDATE, end.context("a certificate's lifetime is too long")?);
    Ok(params)
}
