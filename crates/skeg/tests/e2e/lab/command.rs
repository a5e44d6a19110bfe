//! Runs programs, and keeps a transcript in the test's output.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Instant;

#[must_use]
pub struct Command {
    command: std::process::Command,
    input: Vec<u8>,
    quiet: bool,
}

#[derive(Debug)]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        std::process::Command::new(program).into()
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn words(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it with its clock off by `offset`, such as `+90` seconds or `-10m`.
    pub fn with_clock(self, offset: &str) -> Self {
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        self.env("LD_PRELOAD", library)
            .env("FAKETIME", offset)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1")
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Leaves it out of the transcript.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Expects success, and returns standard output without the space at its end.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let title = self.title();
        let output = self.output();
        assert_eq!(output.code, Some(code), "`{title}` printed:\n{}{}", output.stdout, output.stderr);
        output
    }

    /// For polling, so it is quiet.
    pub fn succeeds(self) -> bool {
        self.quiet().output().code == Some(0)
    }

    /// Whether standard output holds `text`. For polling, so it is quiet.
    pub fn prints(self, text: &str) -> bool {
        self.quiet().output().stdout.contains(text)
    }

    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Sends SIGKILL at the first line of standard error that holds `text`.
    #[track_caller]
    pub fn kill_at(self, text: &str) {
        assert!(self.spawn().until(|line| line.contains(text)), "it ended before it printed `{text}`");
    }

    /// Sends SIGKILL at that line of standard error, counted from 1. False if it printed fewer.
    pub fn kill_at_line(self, number: usize) -> bool {
        let mut numbers = 1..;
        self.spawn().until(|_| numbers.next() == Some(number))
    }

    pub fn spawn(mut self) -> Running {
        let (title, started) = (self.title(), Instant::now());
        if !self.quiet {
            println!("$ {title}");
        }
        let child = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run `{title}`: {error}"));
        let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stdin.write_all(&self.input));
        thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                if !self.quiet {
                    println!("  {:6.2} {line}", started.elapsed().as_secs_f32());
                }
                _ = sender.send(line);
            }
        });
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Running { child, lines, stderr: String::new(), stdout: Some(stdout) }
    }

    fn title(&self) -> String {
        let program = Path::new(self.command.get_program()).file_name();
        let words: Vec<_> = program.into_iter().chain(self.command.get_args()).map(OsStr::to_string_lossy).collect();
        words.join(" ")
    }
}

impl From<std::process::Command> for Command {
    fn from(command: std::process::Command) -> Self {
        Self { command, input: Vec::new(), quiet: false }
    }
}

/// It gets SIGKILL when dropped.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    stderr: String,
    stdout: Option<JoinHandle<String>>,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Reads standard error up to a line that is `wanted`. False if it ends first.
    pub fn until(&mut self, mut wanted: impl FnMut(&str) -> bool) -> bool {
        self.lines.iter().any(|line| {
            self.stderr.extend([&line, "\n"]);
            wanted(&line)
        })
    }

    pub fn wait(mut self) -> Output {
        self.until(|_| false);
        let stdout = self.stdout.take().unwrap().join().unwrap();
        Output { code: self.child.wait().unwrap().code(), stdout, stderr: std::mem::take(&mut self.stderr) }
    }

    pub fn kill(mut self) -> Output {
        self.child.kill().unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
