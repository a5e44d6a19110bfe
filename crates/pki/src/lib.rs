//! Keys, certificates and kubeconfigs.

mod authority;
mod inspect;
mod keys;
mod kubeconfig;

pub use authority::{Authority, KeyPair, Profile, Usage};
pub use inspect::{Certificate, inspect};
pub use keys::{EncryptionKey, Issuer, Keys, Secret, SigningKey, random_hex};
pub use kubeconfig::{embedded_kubeconfig, linked_kubeconfig};
