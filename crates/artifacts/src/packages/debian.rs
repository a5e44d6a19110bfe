//! Debian, through `apt-get` with lists and sources of its own. It needs no root and leaves the host's apt alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use skeg_spec::{Arch, Version};
use tokio::process::Command;

use super::client::run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const RELEASES: [&str; 10] =
    ["bullseye", "bookworm", "trixie", "forky", "duke", "sid", "oldstable", "stable", "testing", "unstable"];
/// Read after the host's settings, whose proxies and logins still apply.
const SETTINGS: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Default-Release "";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Acquire::AllowWeakRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Retries "2";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "/dev/null";
Dir::State::Status "/dev/null";
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    Bookworm,
    Trixie,
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        })
    }
}

/// A folder of verified packages.
pub struct Downloads(PathBuf);

pub async fn download(work: &Path, suite: Suite, arch: Arch, packages: &[&str]) -> Result<Downloads> {
    let fetch = async {
        fs::create_dir_all(work.join("lists/partial"))?;
        fs::write(work.join("apt.conf"), SETTINGS)?;
        update(work, suite, arch).await?;
        run(apt_get(work, arch).arg("download").args(packages)).await
    };
    fetch.await.with_context(|| format!("cannot download from Debian {suite}"))?;
    Ok(Downloads(work.to_owned()))
}

/// Other vendors' repositories can look like Debian's, so the first mirror that bears Debian's signature wins.
async fn update(work: &Path, suite: Suite, arch: Arch) -> Result<()> {
    let format = "$(RELEASE) $(COMPONENT) $(REPO_URI)";
    let targets = run(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", format])).await?;
    ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing: install the package debian-archive-keyring");
    let mut first_error = None;
    for mirror in mirrors(&targets) {
        let source = format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n");
        fs::write(work.join("sources.list"), source)?;
        match run(apt_get(work, arch).args(["update", "--error-on=any"])).await {
            Ok(_) => return Ok(()),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        anyhow!("this machine's apt sources name no Debian mirror: add one, or use `artifacts.source: upstream`")
    }))
}

/// The repositories of the host that may be Debian's archive, the likeliest first.
fn mirrors(targets: &str) -> Vec<&str> {
    let mut mirrors = Vec::new();
    for line in targets.lines() {
        if let [release, "main", uri] = line.split(' ').collect::<Vec<_>>()[..]
            && RELEASES.contains(&release)
            && !mirrors.contains(&uri)
        {
            mirrors.push(uri);
        }
    }
    mirrors.sort_by_key(|uri| std::cmp::Reverse(uri.matches("debian").count()));
    mirrors
}

fn apt_get(work: &Path, arch: Arch) -> Command {
    let mut command = Command::new("apt-get");
    command.current_dir(work).args(["--quiet", "--config-file", "apt.conf"]);
    command.args(["-o", &format!("APT::Architecture={arch}"), "-o", &format!("APT::Architectures::={arch}")]);
    for (setting, path) in
        [("Dir::Etc::SourceList=", "sources.list"), ("Dir::State::Lists=", "lists"), ("Dir::Cache=", "")]
    {
        command.arg("-o").arg(OsString::from_iter([setting.as_ref(), work.join(path).as_os_str()]));
    }
    command
}

impl Downloads {
    /// Unpacks these packages into `root`, and answers the upstream version of the first.
    pub async fn extract(&self, packages: &[&str], root: &Path) -> Result<Version> {
        for package in packages {
            run(Command::new("dpkg-deb").arg("--extract").arg(self.file(package)?).arg(root)).await?;
        }
        let version = run(Command::new("dpkg-deb").arg("--field").arg(self.file(packages[0])?).arg("Version")).await?;
        upstream_version(version.trim()).with_context(|| format!("{} has an odd version: {version}", packages[0]))
    }

    fn file(&self, package: &str) -> Result<PathBuf> {
        let prefix = format!("{package}_");
        let file =
            fs::read_dir(&self.0)?.flatten().find(|file| file.file_name().to_string_lossy().starts_with(&prefix));
        Ok(file.with_context(|| format!("apt-get did not download {package}"))?.path())
    }
}

fn upstream_version(debian: &str) -> Option<Version> {
    debian.rsplit(':').next()?.split(['-', '~', '+']).next()?.parse().ok()
}

/// Answers one folder with all the libraries in `root`, which bookworm spreads over `/lib` and `/usr/lib`.
pub fn gather_libraries(root: &Path, arch: Arch) -> Result<PathBuf> {
    let folder = match arch {
        Arch::Amd64 => "lib/x86_64-linux-gnu",
        Arch::Arm64 => "lib/aarch64-linux-gnu",
    };
    let gathered = root.join("usr").join(folder);
    for file in fs::read_dir(root.join(folder))? {
        let file = file?;
        fs::rename(file.path(), gathered.join(file.file_name()))?;
    }
    Ok(gathered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_main_archives_of_debian_releases_are_tried() {
        let targets = "stable main https://vendor.test/deb/\n\
                       bookworm main http://mirror.test/debian/\n\
                       bookworm main http://mirror.test/debian/\n\
                       bookworm-security main http://mirror.test/debian-security/\n\
                       bookworm stable https://other.test/debian/\n\
                       jammy main http://mirror.test/ubuntu/\n";
        assert_eq!(mirrors(targets), ["http://mirror.test/debian/", "https://vendor.test/deb/"]);
    }

    #[test]
    fn a_debian_version_gives_its_upstream_part() {
        assert_eq!(upstream_version("1.7.24~ds1-6+deb13u1"), Some(Version::new(1, 7, 24)));
        assert_eq!(upstream_version("2:3.5.16-4"), Some(Version::new(3, 5, 16)));
    }
}
