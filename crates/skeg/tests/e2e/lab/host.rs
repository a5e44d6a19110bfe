//! One host of the lab, and what can befall it.

use super::{Command, eventually, script};

#[derive(Clone)]
pub struct Host {
    number: usize,
    /// Its host name, and so its node's: `host1`.
    pub name: String,
    pub address: String,
    pub address6: String,
}

impl Host {
    pub(super) fn all() -> Vec<Self> {
        let [v4, v6] = ["LAB_HOSTS", "LAB_HOSTS6"].map(|name| std::env::var(name).unwrap());
        let host = |(number, (v4, v6)): (usize, (&str, &str))| Self {
            number,
            name: format!("host{number}"),
            address: v4.into(),
            address6: v6.into(),
        };
        (1..).zip(v4.split_whitespace().zip(v6.split_whitespace())).map(host).collect()
    }

    /// Runs a script as root, even while the host is cut off. skeg's programs are on its `PATH`.
    pub fn sh(&self, script: &str) -> Command {
        self.control("run sh -ec").arg(script)
    }

    /// As when the plug is pulled: peers hear nothing.
    pub fn power_off(&self) {
        self.control("off").ok();
    }

    /// Returns once it takes logins.
    pub fn power_on(&self) {
        self.control("on").ok();
    }

    /// An orderly reboot. Returns once it takes logins again.
    pub fn reboot(&self) {
        let before = self.boot_id().expect("a running host");
        // The shutdown may end `systemctl` before it exits.
        self.sh("systemctl reboot").output();
        self.await_boot_after(&before);
    }

    /// `None` while it is down.
    pub fn boot_id(&self) -> Option<String> {
        let output = self.sh("cat /proc/sys/kernel/random/boot_id").quiet().output();
        (output.code == Some(0)).then(|| output.stdout.trim().to_owned())
    }

    pub fn await_boot_after(&self, boot_id: &str) {
        eventually(&format!("{} to boot again", self.name), || self.boot_id().is_some_and(|now| now != boot_id));
        self.control("wait").ok();
    }

    /// Boots it with a blank disk and the same host key.
    pub fn wipe(&self) {
        self.control("wipe").ok();
    }

    pub fn wipe_with_new_key(&self) {
        self.control("wipe --new-key").ok();
    }

    /// Its packets vanish, while its own link stays up.
    pub fn cut_off(&self) {
        self.control("cut").ok();
    }

    pub fn heal(&self) {
        self.control("heal").ok();
    }

    fn control(&self, action: &str) -> Command {
        Command::new(script("host")).arg(self.number.to_string()).words(action)
    }
}
