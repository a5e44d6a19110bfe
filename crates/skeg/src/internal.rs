//! Commands that skeg runs on nodes and as root. Some must start before any thread exists.

use std::process::ExitCode;

/// Runs an internal command, if `arguments` name one.
pub fn dispatch(arguments: &[&str]) -> Option<ExitCode> {
    let outcome: anyhow::Result<()> = match arguments {
        ["node", "protocol"] => {
            println!("{}", skeg_protocol::GREETING);
            Ok(())
        }
        #[cfg(target_os = "linux")]
        ["machines", rest @ ..] => skeg_local::run(rest),
        #[cfg(target_os = "linux")]
        ["agent"] => skeg_agent::run(),
        #[cfg(target_os = "linux")]
        ["agent", "clean-up"] => skeg_agent::clean_up(),
        #[cfg(target_os = "linux")]
        ["node", "serve"] => skeg_node::serve(),
        #[cfg(target_os = "linux")]
        ["node", "supervise"] => skeg_node::supervise(),
        #[cfg(target_os = "linux")]
        ["node", "await", component] => skeg_node::await_needs(component),
        ["node", "back-up"] => crate::backups::on_schedule(),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
