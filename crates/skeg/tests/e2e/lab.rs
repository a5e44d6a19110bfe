//! Gives a test a closed network of its own, with hosts, and the means to drive skeg in it.

mod cluster;
mod command;
mod host;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use cluster::Cluster;
pub use command::{Command, Output, Running};
pub use host::Host;

/// On every node of a [`Cluster`]. It has all of busybox's commands.
pub const BUSYBOX: &str = "lab.test/busybox:1";
pub const VIRTUAL_IP: &str = "10.77.0.100";
pub const SKEG: &str = env!("CARGO_BIN_EXE_skeg");

/// The hosts that a test needs.
pub struct Hosts {
    count: usize,
    routed: usize,
    delay: Duration,
    image: &'static str,
}

impl Hosts {
    /// Only the closed network, for local clusters.
    pub fn none() -> Self {
        Self::count(0)
    }

    pub fn count(count: usize) -> Self {
        Self { count, routed: 0, delay: Duration::ZERO, image: "bookworm" }
    }

    /// Puts the last `routed` hosts behind a router.
    pub fn routed(self, routed: usize) -> Self {
        Self { routed, ..self }
    }

    /// The round trip of SSH connections.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// The layers of their disks, as `lab/hosts` takes them.
    pub fn image(self, image: &'static str) -> Self {
        Self { image, ..self }
    }
}

/// Starts the current test again inside a lab, and runs `test` there, in a scratch folder. Call it once in a test.
pub fn run(hosts: Hosts, test: impl FnOnce(&Lab)) {
    match env::var_os("LAB_DIR") {
        Some(folder) => {
            env::set_current_dir(&folder).unwrap();
            test(&Lab { folder: folder.into() });
        }
        None => enter(hosts),
    }
}

/// With `LAB_RETRY` set, a test that fails gets a second lab, and its first failure is shown either way.
fn enter(hosts: Hosts) {
    let test = thread::current().name().expect("a test's thread bears its name").to_owned();
    let mut outcome = attempt(&test, &hosts);
    if let (Err(cause), Some(_)) = (&outcome, env::var_os("LAB_RETRY")) {
        // The test runner hides what the printing macros write.
        std::io::stderr().write_all(format!("\nRETRYING {test}, which failed:\n{cause}\n").as_bytes()).unwrap();
        outcome = attempt(&test, &hosts);
    }
    assert!(outcome.is_ok(), "the test failed in its lab");
}

/// A failure is the panic, with the lines before it.
fn attempt(test: &str, hosts: &Hosts) -> Result<(), String> {
    let (output, writer) = std::io::pipe().unwrap();
    let mut lab = std::process::Command::new("setpriv")
        .args(["--pdeathsig", "TERM", &script("hosts"), &hosts.count.to_string(), "timeout", "--foreground", "45m"])
        .arg(env::current_exe().unwrap())
        .args([test, "--exact", "--include-ignored", "--nocapture", "--color=never"])
        .env("LAB_ROUTED", hosts.routed.to_string())
        .env("LAB_DELAY", hosts.delay.as_millis().to_string())
        .env("LAB_IMAGE", hosts.image)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let (mut passed, mut transcript) = (false, String::new());
    let is_watched = env::args().any(|argument| argument == "--nocapture");
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        passed |= line.starts_with("test result: ok. 1 passed");
        match line {
            _ if line.starts_with("test result:") => {}
            _ if is_watched => println!("{line}"),
            _ => transcript.extend([&line, "\n"]),
        }
    }
    let status = lab.wait().unwrap();
    if status.success() && passed {
        print!("{transcript}");
        return Ok(());
    }
    let (before, panic) = transcript.split_at(transcript.find("panicked at").unwrap_or(transcript.len()));
    let before: Vec<_> = before.lines().collect();
    let cause = format!("{}{panic:.3000}\n({status})", before[before.len().saturating_sub(15)..].join("\n"));
    // The cause comes first, since a reader may be shown only the beginning.
    print!("{cause}\n--- the whole transcript\n{transcript}");
    Err(cause)
}

pub fn script(name: &str) -> String {
    format!("{}/../../lab/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// `SKEG_HOME` and `KUBECONFIG` are this lab's own; `SKEG_CACHE` is shared and already full.
pub struct Lab {
    folder: PathBuf,
}

impl Lab {
    /// A path in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// A path among what `lab/prepare` builds, such as `venv/bin/moto_server`.
    pub fn prepared(&self, name: &str) -> PathBuf {
        Path::new(&env::var("SKEG_LAB").unwrap()).join(name)
    }

    /// `words` are split at spaces.
    pub fn skeg(&self, words: &str) -> Command {
        Command::new(SKEG).words(words)
    }

    /// Uses the current context of the user's kubeconfig.
    pub fn kubectl(&self, words: &str) -> Command {
        Command::new(self.prepared("tools/bin/kubectl")).arg("--cache-dir=kubectl-cache").words(words)
    }

    /// Runs a script on the workstation.
    pub fn sh(&self, script: &str) -> Command {
        Command::new("sh").arg("-ec").arg(script)
    }

    /// Hosts are numbered from 1.
    pub fn host(&self, number: usize) -> Host {
        self.hosts().swap_remove(number - 1)
    }

    pub fn hosts(&self) -> Vec<Host> {
        Host::all()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            for host in self.hosts() {
                let journal = host.sh("journalctl --no-hostname --lines 40 | cut -c -300").quiet().output();
                println!("--- the journal of {}\n{}{}", host.name, journal.stdout, journal.stderr);
            }
        }
    }
}

/// Asks until the answer is yes, for two minutes at most, or `LAB_PATIENCE` seconds.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let (started, patience) =
        (Instant::now(), env::var("LAB_PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()));
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(patience), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}
