//! The `skeg` command.

mod adopt;
mod arguments;
mod backups;
mod bundles;
mod capi;
mod certificates;
mod chart;
mod commands;
mod controller;
mod doctor;
mod fleet;
mod gitops;
mod hypershift;
mod import;
mod internal;
mod manual;
mod markdown;
mod show;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const CHANGES_PENDING: u8 = 3;

fn main() -> ExitCode {
    skeg_pki::install_tls_provider();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Option<Vec<_>> = arguments.iter().map(|argument| argument.to_str()).collect();
    if let Some(code) = words.and_then(|words| internal::dispatch(&words)) {
        return code;
    }
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome =
            runtime.block_on(commands::run(arguments::Arguments::parse_from(capi::respell(std::env::args_os()))));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| ExitCode::from(report(&error)))
}

fn report(error: &anyhow::Error) -> u8 {
    if let Some(invalid) = error.downcast_ref::<skeg_spec::Invalid>() {
        show::say(invalid);
        return BAD_INPUT;
    }
    // The reader of our output has seen enough, as with `| head`.
    if error.is::<show::OutputClosed>() {
        return 0;
    }
    show::say(format!("error: {error:#}"));
    if error.is::<skeg_spec::BadInput>() || error.is::<skeg_artifacts::bundle::BadBundle>() {
        BAD_INPUT
    } else {
        FAILED
    }
}
