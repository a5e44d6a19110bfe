//! Reading certificates.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use x509_parser::pem::parse_x509_pem;

use crate::authority::BACKDATE;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
/// How every PEM text starts in base64.
const ENCODED_BEGIN: &str = "LS0tLS1CRUdJTi";

/// The facts of one certificate. Times are seconds since the epoch, and RFC 3339 in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    #[serde(with = "rfc_3339")]
    pub not_before: i64,
    #[serde(with = "rfc_3339")]
    pub not_after: i64,
}

mod rfc_3339 {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(seconds: &i64, serializer: S) -> Result<S::Ok, S::Error> {
        // X.509's "never" lies a day past the library's last moment.
        Timestamp::from_second(*seconds).unwrap_or(Timestamp::MAX).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
        Timestamp::deserialize(deserializer).map(Timestamp::as_second)
    }
}

impl Certificate {
    pub(crate) fn of(der: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).context("not an X.509 certificate")?;
        Ok(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: hex::encode(certificate.raw_serial()),
            not_before: certificate.validity().not_before.timestamp(),
            not_after: certificate.validity().not_after.timestamp(),
        })
    }

    pub fn issued(&self) -> i64 {
        self.not_before + BACKDATE.as_secs() as i64
    }

    /// When `percent` of its life will have passed.
    pub fn aged(&self, percent: i64) -> i64 {
        self.issued() + (self.not_after - self.issued()) * percent / 100
    }
}

/// Reads the first certificate of a PEM text.
pub fn inspect(pem: &str) -> Result<Certificate> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).context("not a PEM certificate")?;
    Certificate::of(&block.contents)
}

/// Each certificate of a PEM text, as a text of its own.
pub(crate) fn blocks(pem: &str) -> impl Iterator<Item = String> {
    pem.split(BEGIN).skip(1).map(|rest| format!("{BEGIN}{rest}"))
}

/// Every certificate in any text: in PEM, or in base64 as kubeconfigs embed them.
pub fn certificates_in(text: &str) -> Vec<Certificate> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
    let encoded = words.filter(|word| word.starts_with(ENCODED_BEGIN));
    let decoded = encoded.filter_map(|word| String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok());
    let texts: Vec<_> = decoded.chain([text.to_owned()]).collect();
    texts.iter().flat_map(|text| blocks(text)).filter_map(|block| inspect(&block).ok()).collect()
}

/// The user and the groups that a certificate in DER names, as Kubernetes reads them.
pub fn holder(der: &[u8]) -> Result<(String, Vec<String>)> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).context("not an X.509 certificate")?;
    let subject = certificate.subject();
    let user = subject.iter_common_name().last().context("it names nobody")?.as_str()?;
    let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
    Ok((user.into(), groups.map(Into::into).collect()))
}
