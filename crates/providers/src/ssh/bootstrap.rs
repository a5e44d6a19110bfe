//! From a login to skeg running as root: this end of `login.sh` and `serve.sh`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use skeg_artifacts::Cached;
use skeg_protocol::paths;
use skeg_spec::{Arch, Version};

use super::password::Refused;
use super::quoting;
use super::route::Route;
use super::session::Session;

/// What decides which skeg binary runs on a host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Platform {
    pub arch: Arch,
    pub glibc: Option<Version>,
}

/// The script is the remote command, so the host's first reports need no round trip of their own.
pub async fn begin(route: &Route) -> Result<(Session, Platform)> {
    let mut command = route.unattended_command();
    command.arg(quoting::in_sh(&without_comments(include_str!("login.sh"))));
    let mut session = Session::spawn(command)?;
    let (_, description) = session.report("the login").await?;
    let mut words = description.split_whitespace();
    let arch = match words.next().unwrap_or_default() {
        "x86_64" => Arch::Amd64,
        "aarch64" => Arch::Arm64,
        other => bail!("its architecture is `{other}`, and skeg runs on amd64 and arm64"),
    };
    let glibc = words.nth(1).and_then(|version| {
        let mut numbers = version.split('.').map(str::parse);
        Some(Version::new(numbers.next()?.ok()?, numbers.next()?.ok()?, 0))
    });
    Ok((session, Platform { arch, glibc }))
}

/// `password` is awaited only if sudo wants one.
pub async fn become_root(session: &mut Session, password: impl Future<Output = Result<String>>) -> Result<()> {
    let (word, why) = session.report("sudo").await?;
    match &*word {
        "root" => return Ok(()),
        "no-sudo" => bail!("the user is not root, and the host has no `sudo`"),
        _ if why.contains("have a tty") => {
            bail!("sudo there demands a terminal: add `Defaults:USER !requiretty` to its sudoers, or log in as root")
        }
        _ => {}
    }
    let password = password.await.with_context(|| format!("cannot become root ({why})"))?;
    // Once to try it, and once for the sudo that stays.
    session.send("the sudo password", format!("{password}\n{password}\n").as_bytes()).await?;
    match session.report("sudo to check the password").await? {
        (word, _) if word == "root" => Ok(()),
        (_, why) => bail!(Refused(why)),
    }
}

/// Has the host run `skeg node serve`, and sends the program first if the host lacks it.
pub async fn start(session: &mut Session, program: &Cached) -> Result<()> {
    let files = files_below(&program.folder).with_context(|| format!("cannot list {}", program.folder.display()))?;
    let mut arguments = vec![format!("{}/{}", paths::PROGRAMS, program.program.folder())];
    for (path, size) in &files {
        arguments.extend([size.to_string(), path.strip_prefix(&program.folder)?.display().to_string()]);
    }
    let script = format!("set -- {}\n{}", quoting::join(&arguments), without_comments(include_str!("serve.sh")));
    session.send("a script", format!("skeg-run {}\n", quoting::one_line(&script)).as_bytes()).await?;
    if session.report("the search for skeg").await?.0 == "send" {
        for (path, _) in &files {
            let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
            session.send("the skeg program", file).await?;
        }
        session.report("the skeg program to arrive").await?;
    }
    Ok(())
}

fn files_below(folder: &Path) -> std::io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        match fs::metadata(&path)? {
            metadata if metadata.is_dir() => files.extend(files_below(&path)?),
            metadata => files.push((path, metadata.len())),
        }
    }
    Ok(files)
}

fn without_comments(script: &str) -> String {
    script.lines().map(str::trim).filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n")
}
