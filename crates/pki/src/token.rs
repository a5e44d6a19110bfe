//! Telling which key signed a pod's service-account token.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use x509_parser::pem::parse_x509_pem;

use crate::SigningKey;

impl SigningKey {
    /// The `kid` that an API server gives the tokens that it signs with this key.
    pub fn id(&self) -> Result<String> {
        let (_, block) = parse_x509_pem(self.public.as_bytes())?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &block.contents)))
    }
}

/// What a token says of itself. Its signature is not checked.
pub struct PodToken {
    pub key_id: String,
    /// `NAMESPACE/NAME`.
    pub pod: String,
}

impl PodToken {
    pub fn read(text: &str) -> Option<Self> {
        let decode = |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let mut parts = text.split('.').map(decode);
        let (header, claims) = (parts.next()??, parts.next()??);
        let owner = &claims["kubernetes.io"];
        let pod = format!("{}/{}", owner["namespace"].as_str()?, owner["pod"]["name"].as_str()?);
        Some(Self { key_id: header["kid"].as_str()?.into(), pod })
    }
}
