//! Reading certificates.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use x509_parser::pem::parse_x509_pem;

use crate::authority::BACKDATE;

/// The facts of one certificate. Times are seconds since the epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub not_before: i64,
    pub not_after: i64,
}

impl Certificate {
    /// When `percent` of its life will have passed.
    pub fn aged(&self, percent: i64) -> i64 {
        let issued = self.not_before + BACKDATE.as_secs() as i64;
        issued + (self.not_after - issued) * percent / 100
    }
}

/// Reads the first certificate of a PEM text.
pub fn inspect(pem: &str) -> Result<Certificate> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).context("not a PEM certificate")?;
    let certificate = block.parse_x509().context("not an X.509 certificate")?;
    Ok(Certificate {
        subject: certificate.subject().to_string(),
        issuer: certificate.issuer().to_string(),
        serial: hex::encode(certificate.raw_serial()),
        not_before: certificate.validity().not_before.timestamp(),
        not_after: certificate.validity().not_after.timestamp(),
    })
}
