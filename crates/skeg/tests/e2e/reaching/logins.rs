//! Login shells and sudo.

use skeg_providers::Provider;
use skeg_spec::Ssh;

use super::{Client, machine, settings};
use crate::lab::{self, Command, Hosts, eventually};

#[test]
fn any_login_shell_works_however_noisy_and_arguments_stay_text() {
    lab::run(Hosts::count(1).image("shells:bookworm"), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        host.sh(
            r"cd ~ops; mkdir -p .config/fish; echo 'Banner /etc/issue' >>/etc/ssh/sshd_config; systemctl restart ssh
            echo 'printf no-newline\\377' | tee .bashrc .tcshrc .config/fish/config.fish; chown -R ops .",
        )
        .ok();
        let texts =
            ["a  b", "it's \"$HOME\" `id` $(id)", r"\\ \' \n \c \0101", "!! * ~ {a,b}; %s", "one\n'two", "", "é"];
        let arguments: Vec<_> = ["printf", "<%s>"].iter().chain(&texts).map(|&text| text.into()).collect();
        for shell in ["sh", "bash", "fish", "tcsh"] {
            host.sh(&format!("usermod --shell /usr/bin/{shell} ops")).ok();
            client.becomes_root(&host.address);
            let command = client.runtime.block_on(client.provider.shell(&machine(&host.address), &arguments));
            let printed = Command::from(command.unwrap()).quiet().ok();
            assert!(printed.ends_with(&format!("<{}>", texts.join("><"))), "{shell}: {printed}");
        }
    });
}

#[test]
fn sudo_gets_its_password_whatever_it_prompts_and_a_missing_or_wrong_one_is_named() {
    lab::run(Hosts::count(1), |lab| {
        let (host, password) = (lab.host(1), r" marker 'pass\word $(id) ");
        host.sh("chpasswd").stdin(format!("ops:{password}\n")).ok();
        let sudoers =
            "Defaults passprompt=\"Passwort für %u\", passprompt_override, timestamp_timeout=0\nops ALL=ALL\n";
        host.sh("cat >/etc/sudoers.d/ops").stdin(sudoers).ok();
        let with = |text| Client::new(Ssh { sudo_password_file: Some(lab.write("password", text)), ..settings(lab) });

        Client::new(settings(lab)).unreachable(&host.address, &[&host.address, "no sudo password", "sudoPasswordFile"]);
        let mistaken = with("marker wrong".into());
        for _ in 0..2 {
            assert!(!mistaken.unreachable(&host.address, &["the sudo password is wrong"]).contains("marker"));
        }
        let failures = || host.sh("journalctl | grep -c 'incorrect password attempt'").quiet().output().stdout;
        eventually("one failure in the host's log", || failures() == "1\n");

        let client = with(format!("{password}\r\n"));
        let connection = client.connect(&host.address).unwrap();
        assert_eq!(client.run(&connection, "id -u").unwrap(), "0");
        assert!(!lab.sh("ps -eww -o args").prints("marker"));
        assert!(!host.sh("journalctl").prints("marker"));
    });
}

#[test]
fn a_sudo_that_cannot_work_is_explained_and_root_needs_none() {
    lab::run(Hosts::count(1), |lab| {
        let (host, client) = (lab.host(1), Client::new(settings(lab)));
        host.sh("echo 'Defaults requiretty' >>/etc/sudoers.d/ops").ok();
        client.unreachable(&host.address, &["!requiretty"]);
        host.sh("rm /usr/bin/sudo").ok();
        client.unreachable(&host.address, &["has no `sudo`"]);
        Client::new(Ssh { user: Some("root".into()), ..settings(lab) }).becomes_root(&host.address);
    });
}
