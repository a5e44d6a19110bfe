//! Signing requests, by which a key is certified without leaving its node.

use anyhow::{Context, Result};
use rcgen::CertificateSigningRequestParams;

use crate::authority::leaf_parameters;
use crate::{Keys, Profile, Secret};

/// A request whose maker has been shown to hold its key.
pub struct SigningRequest(CertificateSigningRequestParams);

impl SigningRequest {
    /// The PEM that asks for `profile`.
    pub fn write(profile: &Profile, key: &Secret) -> Result<String> {
        let (leaf, mut params) = (leaf_parameters(profile)?, rcgen::CertificateParams::default());
        (params.distinguished_name, params.subject_alt_names) = (leaf.distinguished_name, leaf.subject_alt_names);
        Ok(params.serialize_request(&crate::keys::read_key(key)?)?.pem()?)
    }

    pub fn read(pem: &str) -> Result<Self> {
        CertificateSigningRequestParams::from_pem(pem).map(Self).context("not a valid signing request")
    }

    /// Whether it has exactly the subject and the names of `profile`.
    pub fn asks_for(&self, profile: &Profile) -> bool {
        let asked = &self.0.params;
        leaf_parameters(profile).is_ok_and(|allowed| {
            asked.distinguished_name == allowed.distinguished_name
                && asked.subject_alt_names == allowed.subject_alt_names
        })
    }

    /// Nothing but the public key is taken from the request.
    pub fn sign(&self, keys: &Keys, profile: &Profile) -> Result<String> {
        keys.signer(profile.issuer).certify(profile, &self.0.public_key)
    }
}
