//! Keys, certificates and kubeconfigs.

mod adopt;
mod authority;
mod inspect;
mod keys;
mod kubeconfig;
mod request;
mod rotation;
mod served;
mod ssh;
mod token;
mod user;

pub use adopt::names_in;
pub use authority::{Authority, KeyPair, Profile, Usage, certifies};
pub use inspect::{Certificate, certificates_in, holder, inspect};
pub use keys::{EncryptionKey, Issuer, Keys, Secret, SigningKey, random_hex};
pub use kubeconfig::{embedded_kubeconfig, kubeconfig, linked_kubeconfig};
pub use request::SigningRequest;
pub use rotation::{Part, Rotation, Stage};
pub use served::served;
pub use ssh::SshKey;
pub use token::PodToken;

/// Makes ring the cryptography behind every TLS client. Call it before the first is built.
#[expect(deprecated, reason = "ring has no post-quantum exchange, but it builds without CMake and links statically")]
pub fn install_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
