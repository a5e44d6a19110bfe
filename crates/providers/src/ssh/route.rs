//! The `ssh` command for a host: the cluster file's settings, then the user's configuration, then skeg's defaults.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use skeg_spec::{Host, Ssh};

use super::{password, quoting};

/// Programs travel in bulk, and with AES instructions these take a third less processor time than the default.
const QUICK_CIPHERS: [&str; 2] = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com"];
/// A login takes less than half the processor time with these that it does with sntrup761.
const QUICK_KEY_EXCHANGES: [&str; 2] = ["mlkem768x25519-sha256", "curve25519-sha256"];
const CONNECT_SECONDS_A_HOP: usize = 5;
const MOST_JUMPS: usize = 8;

/// What would get in the way of a connection that carries only skeg's protocol.
const UNATTENDED: [&str; 7] = [
    "-oBatchMode=yes",
    "-oLogLevel=INFO",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oPermitLocalCommand=no",
    "-oCompression=no",
];

/// What could let another key pass. An open master connection may be to the address's last owner.
const PINNED: [&str; 7] = [
    "-oStrictHostKeyChecking=yes",
    "-oGlobalKnownHostsFile=/dev/null",
    "-oHostKeyAlgorithms=ssh-ed25519",
    "-oVerifyHostKeyDNS=no",
    "-oUpdateHostKeys=no",
    "-oCheckHostIP=no",
    "-oControlPath=none",
];

/// How to reach one host, which may be a jump host.
pub struct Route {
    address: String,
    options: Vec<String>,
    /// What `ssh -G` says that the user's configuration comes to.
    configured: String,
    known_hosts_file: Option<PathBuf>,
    via: Option<Box<Route>>,
}

impl Route {
    pub async fn to(host: &Host, settings: &Ssh) -> Result<Self> {
        let host = Host {
            user: host.user.clone().or(settings.user.clone()),
            port: host.port.or(settings.port),
            identity_file: host.identity_file.clone().or(settings.identity_file.clone()),
            jump: host.jump.clone().or(settings.jump.clone()),
            ..host.clone()
        };
        if let Some(file) = &host.identity_file {
            std::fs::File::open(file).with_context(|| format!("cannot read the identity file {}", file.display()))?;
        }
        if let Some(folder) = settings.known_hosts_file.as_deref().and_then(Path::parent) {
            // Otherwise `ssh` carries on without recording the key.
            std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Self::resolve(host, settings, 0).await
    }

    /// Accepts only the keys that `file` has under `name`. Of two values for an option, `ssh` takes the first.
    pub fn trusting_only(mut self, name: &str, file: &Path) -> Result<Self> {
        let files = [format!("-oHostKeyAlias={name}"), format!("-oUserKnownHostsFile={}", quoting::option_path(file)?)];
        self.options.splice(..0, files.into_iter().chain(PINNED.map(String::from)));
        Ok(self)
    }

    /// Takes the place of any other way there.
    pub fn relay_through(&mut self, command: &[String]) {
        self.options.insert(0, format!("-oProxyCommand={}", quoting::without_tokens(&quoting::join(command))));
    }

    /// `depth` counts the hops from here to the cluster's host.
    async fn resolve(host: Host, settings: &Ssh, depth: usize) -> Result<Self> {
        ensure!(depth <= MOST_JUMPS, "the jump hosts form a loop, or are more than {MOST_JUMPS}");
        let mut route = Self {
            address: host.address.trim_start_matches('[').trim_end_matches(']').into(),
            options: file_options(&host, settings)?,
            configured: String::new(),
            known_hosts_file: settings.known_hosts_file.clone(),
            via: None,
        };
        let output = tokio::process::Command::from(route.command(&["-G", "-T"])).output().await;
        let output = output.context("cannot run `ssh`, OpenSSH's client")?;
        ensure!(output.status.success(), "ssh: {}", String::from_utf8_lossy(&output.stderr).trim());
        route.configured = String::from_utf8_lossy(&output.stdout).into_owned();

        match host.jump.as_deref().or(route.setting("proxyjump")) {
            None => {}
            Some("none") => route.options.push("-oProxyCommand=none".into()),
            Some(jumps) => {
                let jump = Host { identity_file: host.identity_file.clone(), ..last_jump(jumps)? };
                route.go_through(Box::pin(Self::resolve(jump, settings, depth + 1)).await?);
            }
        }
        route.add_identity(host.identity_file.as_deref(), depth > 0)?;
        route.add_defaults();
        Ok(route)
    }

    /// As `ssh -J` does, but that would pass none of the options on.
    fn go_through(&mut self, jump: Self) {
        let target = format!("[{}]:{}", self.setting("hostname").unwrap_or(&self.address), self.port());
        let arguments = jump.arguments(&[&UNATTENDED[..], &["-W", &target]].concat());
        self.options.push(format!("-oProxyCommand=ssh {}", quoting::without_tokens(&quoting::join(&arguments))));
        self.via = Some(Box::new(jump));
    }

    fn add_identity(&mut self, file: Option<&Path>, is_jump: bool) -> Result<()> {
        let Some(file) = file else { return Ok(()) };
        let mut files = vec![file.to_owned()];
        if is_jump {
            // Naming a key turns the default ones off, and the jump host may take only those.
            let home = std::env::home_dir().unwrap_or_default();
            let usual = self.settings("identityfile").filter_map(|path| Some(home.join(path.strip_prefix("~/")?)));
            files.extend(usual.filter(|path| path.exists()));
        } else {
            // An agent with many keys would use up the server's tries first.
            self.options.push("-oIdentitiesOnly=yes".into());
        }
        for file in files {
            self.options.push(format!("-oIdentityFile={}", quoting::option_path(&file)?));
        }
        Ok(())
    }

    fn add_defaults(&mut self) {
        let mut options = vec![
            format!("-oCiphers={}", self.reordered("ciphers", &QUICK_CIPHERS)),
            format!("-oKexAlgorithms={}", self.reordered("kexalgorithms", &QUICK_KEY_EXCHANGES)),
            // A master started here would outlive skeg. One that the user started is still used.
            "-oControlMaster=no".into(),
            "-oRemoteCommand=none".into(),
        ];
        if self.setting("stricthostkeychecking") != Some("true") {
            options.push("-oStrictHostKeyChecking=accept-new".into());
        }
        if self.setting("connecttimeout") == Some("none") {
            options.push(format!("-oConnectTimeout={}", CONNECT_SECONDS_A_HOP * (1 + self.jumps().count())));
        }
        if self.setting("serveraliveinterval") == Some("0") {
            options.extend(["-oServerAliveInterval=3".into(), "-oServerAliveCountMax=4".into()]);
        }
        self.options.extend(options);
    }

    /// The algorithms that the user allows, and no others, with the `preferred` ones first.
    fn reordered(&self, keyword: &str, preferred: &[&str]) -> String {
        let mut allowed: Vec<_> = self.settings(keyword).flat_map(|list| list.split(',')).collect();
        allowed.sort_by_key(|name| preferred.iter().position(|quick| quick == name).unwrap_or(preferred.len()));
        allowed.join(",")
    }

    fn settings(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.configured.lines().filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }

    fn setting(&self, keyword: &str) -> Option<&str> {
        self.settings(keyword).next()
    }

    fn port(&self) -> &str {
        self.setting("port").unwrap_or("22")
    }

    pub fn jumps(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(self.via.as_deref(), |jump| jump.via.as_deref())
    }

    /// The name under which its key is recorded.
    pub fn key_name(&self) -> String {
        match (self.setting("hostkeyalias"), self.setting("hostname").unwrap_or(&self.address), self.port()) {
            (Some(name), ..) | (None, name, "22") => name.into(),
            (None, name, port) => format!("[{name}]:{port}"),
        }
    }

    pub fn known_hosts_files(&self) -> Vec<PathBuf> {
        let listed = |keyword| self.settings(keyword).flat_map(str::split_whitespace).map(PathBuf::from);
        let own = self.known_hosts_file.clone();
        own.map_or_else(
            || listed("userknownhostsfile").chain(listed("globalknownhostsfile")).collect(),
            |own| vec![own],
        )
    }

    fn arguments(&self, flags: &[&str]) -> Vec<String> {
        let options = self.options.iter().map(String::as_str);
        flags.iter().copied().chain(options).chain(["--", &self.address]).map(String::from).collect()
    }

    /// It lacks only the remote command.
    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new("ssh");
        command.args(self.arguments(flags)).env_remove(password::VARIABLE);
        command
    }

    /// A command that asks nothing and forwards nothing.
    pub fn unattended_command(&self) -> Command {
        self.command(&[&UNATTENDED[..], &["-T"]].concat())
    }
}

fn file_options(host: &Host, settings: &Ssh) -> Result<Vec<String>> {
    let mut options = Vec::new();
    if let Some(file) = &settings.config_file {
        options.extend(["-F".into(), file.display().to_string()]);
    }
    if let Some(file) = &settings.known_hosts_file {
        options.push(format!("-oUserKnownHostsFile={}", quoting::option_path(file)?));
    }
    options.extend(host.user.iter().flat_map(|user| ["-l".into(), user.clone()]));
    options.extend(host.port.map(|port| format!("-p{port}")));
    Ok(options)
}

/// The last of a list of `[user@]host[:port]`, which is reached through those before it.
fn last_jump(jumps: &str) -> Result<Host> {
    let (earlier, last) = jumps.rsplit_once(',').map_or((None, jumps), |(earlier, last)| (Some(earlier), last));
    let last = last.trim().trim_start_matches("ssh://");
    let (user, place) = last.rsplit_once('@').map_or((None, last), |(user, place)| (Some(user), place));
    let (address, port) = match place.rsplit_once(':') {
        Some((address, port)) if address.ends_with(']') || !address.contains(':') => {
            (address, Some(port.parse().with_context(|| format!("the jump host `{last}` has a bad port"))?))
        }
        _ => (place, None),
    };
    ensure!(!address.is_empty(), "`{jumps}` lacks the name of a jump host");
    let (user, jump) = (user.map(String::from), earlier.map(String::from));
    Ok(Host { address: address.into(), user, port, jump, ..Host::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jump_hosts_are_read_as_ssh_reads_them() {
        for (text, user, address, port, earlier) in [
            ("bastion", None, "bastion", None, None),
            ("a,b,me@corp@c:2222", Some("me@corp"), "c", Some(2222), Some("a,b")),
            ("ssh://me@[fd00::1]:2", Some("me"), "[fd00::1]", Some(2), None),
            ("[fd00::1]", None, "[fd00::1]", None, None),
            ("fd00::1", None, "fd00::1", None, None),
        ] {
            let host = last_jump(text).unwrap();
            let read = (host.user.as_deref(), &*host.address, host.port, host.jump.as_deref());
            assert_eq!(read, (user, address, port, earlier));
        }
        assert!(last_jump("a:ssh").is_err() && last_jump("a,").is_err());
    }
}
