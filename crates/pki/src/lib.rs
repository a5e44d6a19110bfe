//! Keys, certificates and kubeconfigs.

mod authority;
mod inspect;
mod keys;
mod kubeconfig;

pub use authority::{Authority, KeyPair, Profile, Usage};
pub use inspect::{Certificate, inspect};
pub use keys::{EncryptionKey, Issuer, Keys, Secret, SigningKey, random_hex};
pub use kubeconfig::{embedded_kubeconfig, linked_kubeconfig};

/// Makes ring the cryptography behind every TLS client. Call it before the first is built.
#[expect(deprecated, reason = "ring has no post-quantum exchange, but it builds without CMake and links statically")]
pub fn install_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
