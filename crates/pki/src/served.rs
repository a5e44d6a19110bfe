//! The certificate that a server really presents.

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};

use crate::Certificate;

const PATIENCE: Duration = Duration::from_secs(5);

/// Needs no credentials and trusts nothing, so it works after expiry too. It blocks, and sends no data.
pub fn served(address: SocketAddr) -> Result<Certificate> {
    let witness = Arc::new(Witness::default());
    let shake_hands = || {
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let config = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(witness.clone());
        let mut client = ClientConnection::new(config.with_no_client_auth().into(), address.ip().into())?;
        let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        anyhow::Ok(client.complete_io(&mut stream)?)
    };
    let outcome = shake_hands();
    match witness.0.get() {
        Some(der) => Certificate::of(der),
        None => outcome.and(Err(Error::NoCertificatesPresented.into())).with_context(|| address.to_string()),
    }
}

/// Keeps the server's certificate, and then breaks the handshake off.
#[derive(Debug, Default)]
struct Witness(OnceLock<Vec<u8>>);

fn seen_enough<T>() -> Result<T, Error> {
    Err(Error::HandshakeNotComplete)
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        _ = self.0.set(certificate.to_vec());
        seen_enough()
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        seen_enough()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        seen_enough()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CryptoProvider::get_default()
            .map_or_else(Vec::new, |it| it.signature_verification_algorithms.supported_schemes())
    }
}
