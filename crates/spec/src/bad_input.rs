//! The error that tells a user's mistake from a failure.

/// A mistake in a file or on the command line, rather than a failure.
#[derive(Debug)]
pub struct BadInput(pub String);

impl std::fmt::Display for BadInput {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

/// For an error that can only be the input's.
pub fn bad_input(error: impl std::fmt::Display) -> anyhow::Error {
    BadInput(format!("{error:#}")).into()
}

/// Returns early with a [`BadInput`].
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::BadInput(format!($($message)*)).into()) };
}
