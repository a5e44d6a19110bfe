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

use std::panic::resume_unwind;
use std::process::ExitCode;

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const CHANGES_PENDING: u8 = 3;
/// A debug build copies the engine's futures at every level. Only the pages that are touched cost memory.
const STACK: usize = 32 << 20;

fn main() -> ExitCode {
    skeg_pki::install_tls_provider();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Option<Vec<_>> = arguments.iter().map(|argument| argument.to_str()).collect();
    if let Some(code) = words.and_then(|words| internal::dispatch(&words)) {
        return code;
    }
    let running = std::thread::Builder::new().stack_size(STACK).spawn(run);
    let outcome = running.map_err(Into::into).and_then(|running| running.join().unwrap_or_else(|it| resume_unwind(it)));
    outcome.unwrap_or_else(|error| ExitCode::from(report(&error)))
}

fn run() -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK).build()?;
    let outcome = runtime.block_on(commands::run(arguments::Arguments::given()));
    runtime.shutdown_background();
    outcome
}

fn report(error: &anyhow::Error) -> u8 {
    if let Some(invalid) = error.downcast_ref::<skeg_spec::Invalid>() {
        show::say(invalid);
        return BAD_INPUT;
    }
    show::say(format!("error: {error:#}"));
    if error.is::<skeg_spec::BadInput>() || error.is::<skeg_artifacts::bundle::BadBundle>() {
        BAD_INPUT
    } else {
        FAILED
    }
}
