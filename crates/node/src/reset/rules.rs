//! Removing the packet rules of kube-proxy, the kubelet and the CNI plug-ins.

use anyhow::Result;

use crate::command;

const NFT_TABLES: [&str; 3] = ["kube-proxy", "cni_hostport", "cni_plugins_masquerade"];
const CHAIN_PREFIXES: [&str; 2] = ["KUBE-", "CNI-"];

pub async fn remove() -> Result<()> {
    let mut bare_tables = Vec::new();
    for (program, family) in [("iptables", "ip"), ("ip6tables", "ip6")] {
        // Where the kernel cannot list such rules, it has none.
        let Ok(saved) = command::run(&format!("{program}-save"), [""; 0]).await else { continue };
        for table in saved.split("\n*").skip(1).filter_map(clean) {
            command::feed(&format!("{program}-restore"), &["--wait", "--noflush"], &table.script).await?;
            bare_tables.extend(table.is_then_bare.then(|| format!("table {family} {}", table.name)));
        }
    }
    if !command::is_installed("nft") {
        return Ok(());
    }
    let tables = command::run("nft", ["list", "tables"]).await?;
    let is_ours = |line: &&str| {
        NFT_TABLES.iter().any(|name| line.split(' ').nth(2) == Some(name))
            || bare_tables.iter().any(|bare| bare == line)
    };
    let script: String = tables.lines().filter(is_ours).map(|table| format!("delete {table}\n")).collect();
    command::feed("nft", &["--file", "-"], &script).await.map(drop)
}

#[derive(Debug, PartialEq)]
struct Cleaning {
    name: String,
    /// For `iptables-restore`.
    script: String,
    /// Whether nothing is left of the table but empty chains that accept everything.
    is_then_bare: bool,
}

/// Reads one table of `iptables-save`, and says how to take Kubernetes' chains out of it, if it has any.
fn clean(saved: &str) -> Option<Cleaning> {
    let is_ours = |chain: &str| CHAIN_PREFIXES.iter().any(|prefix| chain.starts_with(prefix));
    let mut lines = saved.lines().take_while(|line| *line != "COMMIT");
    let name = lines.next()?;
    let (mut chains, mut jumps, mut is_then_bare) = (Vec::new(), String::new(), true);
    for line in lines {
        let words: Vec<_> = line.trim_start_matches(':').split(' ').collect();
        match words[..] {
            ["-A", chain, ..] if is_ours(chain) => {}
            ["-A", .., "-j" | "-g", target] if is_ours(target) => jumps += &format!("-D{}\n", &line[2..]),
            [chain, ..] if is_ours(chain) => chains.push(chain),
            [_, "ACCEPT", _] if line.starts_with(':') => {}
            _ => is_then_bare = false,
        }
    }
    let each = |action: &str| chains.iter().map(|chain| format!("{action} {chain}\n")).collect::<String>();
    let script = format!("*{name}\n{jumps}{}{}COMMIT\n", each("-F"), each("-X"));
    (!chains.is_empty()).then(|| Cleaning { name: name.to_owned(), script, is_then_bare })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBELETS: &str =
        "filter\n:INPUT ACCEPT [0:0]\n:KUBE-FIREWALL - [0:0]\n-A INPUT -j KUBE-FIREWALL\n-A KUBE-FIREWALL -j DROP\n";

    #[test]
    fn the_users_rules_stay_and_keep_their_table() {
        let cleaning =
            clean(&format!("{KUBELETS}-A INPUT -m comment --comment \"-j KUBE-X\" -j DROP\nCOMMIT\n")).unwrap();
        assert_eq!(cleaning.script, "*filter\n-D INPUT -j KUBE-FIREWALL\n-F KUBE-FIREWALL\n-X KUBE-FIREWALL\nCOMMIT\n");
        assert!(!cleaning.is_then_bare);
    }

    #[test]
    fn a_table_is_bare_only_if_it_drops_nothing() {
        assert!(clean(KUBELETS).unwrap().is_then_bare);
        assert!(!clean(&KUBELETS.replace("INPUT ACCEPT", "INPUT DROP")).unwrap().is_then_bare);
        assert_eq!(clean("nat\n:INPUT ACCEPT [0:0]\nCOMMIT\n"), None);
    }
}
