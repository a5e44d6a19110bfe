//! Runs a test in a process of its own, so that it has its own environment and home folder.

use std::fmt::Debug;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

const INSIDE: &str = "SKEG_TEST_SANDBOX";
const DEADLINE: Duration = Duration::from_secs(180);

/// The home folder is also the working folder.
pub fn sandbox(variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    sandbox_through(|| Command::new("env"), variables, test);
}

pub fn sandbox_through(launcher: impl Fn() -> Command, variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        skeg_pki::install_tls_provider();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return runtime.block_on(async { tokio::time::timeout(DEADLINE, test).await.expect("the test hangs") });
    }
    let home = tempfile::tempdir().unwrap();
    let mut command = this_test(launcher());
    command.env_clear().envs(env::vars().filter(|(name, _)| ["PATH", "SKEG_LAB"].contains(&&name[..])));
    command.env(INSIDE, "1").env("HOME", home.path()).envs(variables.iter().copied()).current_dir(&home);
    assert!(run(&mut command).contains(" 1 passed"));
}

/// Has `launcher` run the current test again.
pub fn this_test(mut launcher: Command) -> Command {
    launcher.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    launcher
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// A program that `lab/prepare` installs.
pub fn lab_program(path: &str) -> PathBuf {
    let path = Path::new(&env::var_os("SKEG_LAB").unwrap_or("/var/tmp/skeg-lab".into())).join(path);
    assert!(path.exists(), "{} is missing: run scripts/test", path.display());
    path
}

pub fn write(path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(Path::new(".").join(path).parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Returns the whole message.
#[track_caller]
pub fn fails_with<T: Debug>(result: anyhow::Result<T>, expected: &str) -> String {
    let message = format!("{:#}", result.unwrap_err());
    assert!(message.contains(expected), "{message}");
    message
}
