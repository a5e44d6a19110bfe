//! What skeg and a node say to each other: typed calls, many at once, over one pair of byte streams.

pub mod adopt;
pub mod agent;
mod artifact;
mod body;
pub mod calls;
pub mod certificates;
mod client;
pub mod files;
pub mod format;
mod frame;
pub mod hosted;
pub mod mounts;
mod observation;
pub mod paths;
pub mod ports;
mod server;
mod service;

pub use artifact::*;
pub use body::Body;
pub use client::{Connection, Disconnected};
pub use frame::{GREETING, widen_pipe};
pub use observation::*;
pub use server::{Exchange, LONGEST_SILENCE, Router};
pub use service::*;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A request, and the type of its answer.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Declares the answer of each call: `calls!(Observe -> Observation, Reset -> ())`.
#[macro_export]
macro_rules! calls {
    ($($call:ident -> $reply:ty),* $(,)?) => {$(
        impl $crate::Call for $call {
            const NAME: &'static str = stringify!($call);
            type Reply = $reply;
        }
    )*};
}

/// SHA-256, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}
