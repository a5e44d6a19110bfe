//! A scratch copy of one branch, through the system's `git` and with the user's own configuration.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::refuse;

/// Each lost race is somebody else's push, so this many writers at once all get through.
const MOST_PUSHES: u32 = 30;

/// It never holds a plain secret, and is deleted when dropped.
pub struct Checkout {
    folder: TempDir,
    url: String,
    pub branch: String,
    /// The commit that was fetched. `None` in an empty repository.
    base: Option<String>,
}

/// A password there would be in the arguments of processes, and in commits.
pub fn refuse_credentials(url: &str) -> Result<()> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    if login.is_some_and(|(login, _)| login.contains(':') || scheme != "ssh") {
        refuse!("the repository's URL holds a login; leave that to a credential helper of Git's, and to --git-secret");
    }
    Ok(())
}

impl Checkout {
    pub fn open(url: &str, branch: &str) -> Result<Self> {
        refuse_credentials(url)?;
        let url = fs::canonicalize(url).map_or_else(|_| url.into(), |path| path.display().to_string());
        let folder = TempDir::with_prefix("skeg-fleet-").context("cannot make a temporary folder")?;
        let mut checkout = Self { folder, url, branch: branch.into(), base: None };
        checkout.git(&["init", "--quiet"])?;
        if checkout.git(&["check-ref-format", &checkout.reference()]).is_err() {
            refuse!("{branch:?} cannot be the name of a branch");
        }
        checkout.refresh()?;
        Ok(checkout)
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        // Inside a hook these name another repository. A link in this one must not lead a write out of the folder.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            git.env_remove(name);
        }
        git.args(["-c", "core.symlinks=false", "-c", "core.autocrlf=false", "-c", "maintenance.auto=false"]);
        // Git would wait for a silent server for ever.
        git.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"]);
        let output = git.args(arguments).current_dir(&self.folder).stdin(Stdio::null()).output();
        let output = output.context("cannot run `git`")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`git {}` failed: {}", arguments[0], complaint.trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// Drops what was done here, and takes the branch as it is now.
    fn refresh(&mut self) -> Result<()> {
        let (heads, reference) = (self.git(&["ls-remote", "--heads", "--", &self.url])?, self.reference());
        if heads.is_empty() {
            return Ok(());
        }
        if !heads.lines().any(|line| line.split('\t').nth(1) == Some(&reference)) {
            refuse!("the repository has no branch `{}`; name one with --branch", self.branch);
        }
        self.git(&["fetch", "--quiet", "--no-tags", "--", &self.url, &reference])?;
        self.git(&["reset", "--quiet", "--hard", "FETCH_HEAD"])?;
        self.base = Some(self.git(&["rev-parse", "HEAD"])?);
        Ok(())
    }

    /// Commits and pushes what `edit` does, and returns the commit if there is one.
    ///
    /// After a lost race `edit` runs again on the winner's files, so nothing is merged and nothing is forced.
    pub fn change<T>(
        &mut self,
        message: &str,
        tell: &dyn Fn(&str),
        edit: impl Fn(&Self) -> Result<T>,
    ) -> Result<(T, Option<String>)> {
        for attempt in 1..=MOST_PUSHES {
            let value = edit(self)?;
            self.git(&["add", "--all", "--force"])?;
            if self.git(&["status", "--porcelain"])?.is_empty() {
                return Ok((value, None));
            }
            self.git(&["commit", "--quiet", "--message", message])?;
            let commit = self.git(&["rev-parse", "HEAD"])?;
            let Err(refusal) = self.git(&["push", "--quiet", "--", &self.url, &format!("HEAD:{}", self.reference())])
            else {
                return Ok((value, Some(commit)));
            };
            // Writers that collided part ways, and the winner gets time to finish.
            let chance = u64::from_str_radix(&commit[..2], 16)?;
            std::thread::sleep(Duration::from_millis(20 + chance * u64::from(attempt) / 4));
            let base = self.base.clone();
            self.refresh()?;
            let is_still_pushing = base.is_some() && refusal.to_string().contains("cannot lock ref");
            if self.base == base && !is_still_pushing {
                return Err(refusal);
            }
            tell("another push came first; trying again on top of it");
        }
        bail!("others pushed first {MOST_PUSHES} times in a row; try again")
    }

    pub fn read(&self, path: &str) -> Result<Option<String>> {
        match fs::File::open(self.folder.path().join(path)).and_then(skeg_spec::read_text) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).with_context(|| format!("cannot read {path} in the repository")),
        }
    }

    pub fn has(&self, path: &str) -> bool {
        self.folder.path().join(path).exists()
    }

    /// A file as it was just before its last deletion.
    pub fn read_deleted(&self, path: &str) -> Result<Option<String>> {
        let Some(base) = &self.base else { return Ok(None) };
        let deletion = self.git(&["rev-list", "--max-count=1", base, "--", path])?;
        (!deletion.is_empty()).then(|| self.git(&["cat-file", "blob", &format!("{deletion}^:{path}")])).transpose()
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let file = self.folder.path().join(path);
        let written = fs::create_dir_all(file.parent().unwrap_or(Path::new(""))).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {path} in the repository"))
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        if self.has(path) {
            self.git(&["rm", "--quiet", "-r", "--force", "--ignore-unmatch", "--", path])?;
        }
        Ok(())
    }

    /// What Git calls the present content of each folder.
    pub fn digests(&self) -> Result<HashMap<String, String>> {
        self.git(&["add", "--all", "--force"])?;
        let listing = self.git(&["ls-tree", "-r", "-d", "-z", &self.git(&["write-tree"])?])?;
        let folder = |entry: &str| {
            let (facts, path) = entry.split_once('\t')?;
            Some((path.into(), facts.rsplit(' ').next()?.into()))
        };
        Ok(listing.split('\0').filter_map(folder).collect())
    }
}
