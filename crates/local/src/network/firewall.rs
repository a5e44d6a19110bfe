//! The host's rules for one cluster: nodes get out under the host's address, and nobody gets in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_providers::local::Site;

use crate::{command, files};

/// The programs for the old kernel interface, each with the file that lists its tables in use.
const LEGACY: [(&str, &str); 2] =
    [("iptables", "/proc/net/ip_tables_names"), ("ip6tables", "/proc/net/ip6_tables_names")];

pub struct Firewall<'a> {
    site: &'a Site,
    /// Names the link, the table, and the rules in other tables.
    label: String,
    nft: PathBuf,
}

impl<'a> Firewall<'a> {
    pub fn new(site: &'a Site, staged_nft: Option<PathBuf>) -> Result<Self> {
        let nft = staged_nft.or_else(|| command::find("nft"));
        let nft = nft.context("this machine has no `nft` program; install the nftables package")?;
        Ok(Self { site, label: site.label(), nft })
    }

    pub fn install(&self) -> Result<()> {
        command::run(&self.nft, &["-f", "-"], &own_table(self.site))?;
        self.set_exceptions(true)
    }

    pub fn remove(&self) -> Result<()> {
        self.set_exceptions(false)?;
        command::run(&self.nft, &["-f", "-"], &without_table(&self.label)).map(drop)
    }

    /// A packet must pass every table, so accepting it in one's own does not get it past Docker's or ufw's.
    /// Exceptions go last in their chain: they override its policy, but no rule that somebody wrote.
    fn set_exceptions(&self, wanted: bool) -> Result<()> {
        self.set_nftables_exceptions(wanted)?;
        self.set_legacy_exceptions(wanted)?;
        self.set_firewalld_zone(wanted)
    }

    /// In JSON, since nft reads its arguments as a script, and others' tables can have any name.
    fn run_json(&self, commands: &[Value]) -> Result<String> {
        command::run(&self.nft, &["--json", "-f", "-"], &json!({"nftables": commands}).to_string())
    }

    fn list(&self, what: Value, kind: &str) -> Result<Vec<Value>> {
        let listing = self.run_json(&[json!({"list": what})])?;
        let listing: Value = serde_json::from_str(&listing).context("unreadable listing from nft")?;
        Ok(listing["nftables"].as_array().into_iter().flatten().filter_map(|item| item.get(kind).cloned()).collect())
    }

    fn set_nftables_exceptions(&self, wanted: bool) -> Result<()> {
        let mut changes = Vec::new();
        for chain in self.list(json!({"chains": {}}), "chain")? {
            let [family, table, name] = ["family", "table", "name"].map(|key| chain[key].as_str().unwrap_or_default());
            if chain["hook"] != "forward" || !["ip", "ip6", "inet"].contains(&family) || table.starts_with("skeg") {
                continue;
            }
            let rules = self.list(json!({"chain": {"family": family, "table": table, "name": name}}), "rule")?;
            for rule in rules.iter().filter(|rule| rule["comment"] == self.label) {
                let rule = json!({"family": family, "table": table, "chain": name, "handle": rule["handle"]});
                changes.push(json!({"delete": {"rule": rule}}));
            }
            // These match on nothing but the link, which iptables can still read in a table of its own.
            for key in ["iifname", "oifname"].into_iter().filter(|_| wanted && chain["policy"] == "drop") {
                let on_link = json!({"match": {"op": "==", "left": {"meta": {"key": key}}, "right": self.label}});
                let expr = json!([on_link, {"accept": null}]);
                let rule =
                    json!({"family": family, "table": table, "chain": name, "comment": self.label, "expr": expr});
                changes.push(json!({"add": {"rule": rule}}));
            }
        }
        if !changes.is_empty() {
            self.run_json(&changes)?;
        }
        Ok(())
    }

    fn set_legacy_exceptions(&self, wanted: bool) -> Result<()> {
        for (name, tables) in LEGACY {
            let in_use = files::read(tables).is_ok_and(|tables| tables.lines().any(|table| table == "filter"));
            let program = command::find(&format!("{name}-legacy")).or_else(|| command::find(name));
            let Some(program) = program.filter(|_| in_use) else { continue };
            let chain = command::run(&program, &["-w", "-S", "FORWARD"], "")?;
            let wanted = wanted && chain.contains("-P FORWARD DROP");
            for direction in ["-i", "-o"] {
                let rule = ["FORWARD", direction, &self.label, "-j", "ACCEPT"];
                if chain.contains(&rule.join(" ")) != wanted {
                    command::run(&program, &[&["-w", if wanted { "-A" } else { "-D" }], &rule[..]].concat(), "")?;
                }
            }
        }
        Ok(())
    }

    /// firewalld lets nobody else change its table.
    fn set_firewalld_zone(&self, wanted: bool) -> Result<()> {
        let Some(program) = command::find("firewall-cmd").filter(|_| Path::new("/run/firewalld").exists()) else {
            return Ok(());
        };
        let ask = |action| command::run(&program, &["--zone=trusted", action, &self.label], "");
        if command::run(&program, &["--state"], "").is_ok() && ask("--query-interface").is_ok() != wanted {
            ask(if wanted { "--change-interface" } else { "--remove-interface" })?;
        }
        Ok(())
    }
}

/// Declaring the table first makes its deletion succeed whether or not it is there.
fn without_table(label: &str) -> String {
    format!("table inet {label}\ndelete table inet {label}\n")
}

fn own_table(site: &Site) -> String {
    let label = site.label();
    let (mut only_nodes, mut masquerade) = (String::new(), String::new());
    for subnet in &site.subnets {
        let ip = if subnet.addr().is_ipv4() { "ip" } else { "ip6" };
        only_nodes += &format!("iifname \"{label}\" {ip} saddr != {subnet} drop;");
        masquerade += &format!("{ip} saddr {subnet} oifname != \"{label}\" masquerade;");
    }
    without_table(&label)
        + &format!(
            "table inet {label} {{
                chain forward {{
                    type filter hook forward priority filter;
                    oifname \"{label}\" ct state established,related accept
                    oifname \"{label}\" drop
                    iifname \"{label}\" ct state invalid drop
                    {only_nodes}
                }}
                chain postrouting {{
                    type nat hook postrouting priority srcnat;
                    {masquerade}
                }}
            }}\n"
        )
}
