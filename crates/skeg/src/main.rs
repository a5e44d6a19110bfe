//! The `skeg` command.

mod internal;

use std::process::ExitCode;

fn main() -> ExitCode {
    skeg_pki::install_tls_provider();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Option<Vec<_>> = arguments.iter().map(|argument| argument.to_str()).collect();
    words.and_then(|words| internal::dispatch(&words)).unwrap_or(ExitCode::from(2))
}
