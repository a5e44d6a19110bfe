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

use crate::{Issuer, Secret};

/// Lets a host whose clock lags accept a certificate that was just made.
pub(crate) const BACKDATE: Duration = Duration::from_secs(300);
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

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
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = rcgen::KeyPair::generate()?;
        let mut params = parameters(name, Vec::new(), AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() })
    }

    /// Makes a new key and its certificate.
    pub fn issue(&self, profile: &Profile) -> Result<KeyPair> {
        let key = rcgen::KeyPair::generate()?;
        Ok(KeyPair { certificate: self.certify(profile, &key)?, key: key.serialize_pem().into() })
    }

    /// Certifies a key that stays where it is.
    pub fn certify(&self, profile: &Profile, key: &impl PublicKeyData) -> Result<String> {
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
        let signing_key = rcgen::KeyPair::from_pem(self.key.expose()).context("cannot read the CA's key")?;
        let (_, block) = parse_x509_pem(self.certificate.as_bytes()).context("cannot read the CA's certificate")?;
        let matches = block.parse_x509()?.public_key().subject_public_key.data == signing_key.der_bytes();
        ensure!(matches, "the CA's key does not belong to its certificate");
        let issuer = rcgen::Issuer::from_ca_cert_pem(&self.certificate, signing_key)?;
        Ok(params.signed_by(key, &issuer)?.pem())
    }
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
