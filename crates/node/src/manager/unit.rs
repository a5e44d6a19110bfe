//! A service as systemd's files describe it.

use std::path::PathBuf;

use skeg_protocol::{Service, sha256};
use skeg_spec::Component;

use super::{Environment, STOP_ORDER, STOP_SECONDS};
use crate::disk::{self, Entry};
use crate::host::facts;
use crate::layout::{self, SEARCH_PATH, SKEG};

/// The checksum tells a user's edit from a newer skeg's template, which alone must restart nothing.
const HEADING: &str = "# Written by skeg, which undoes edits here but leaves drop-ins alone. Checksum: ";

pub fn path(component: Component) -> PathBuf {
    format!("/etc/systemd/system/{component}.service").into()
}

pub fn boot_link(component: Component) -> PathBuf {
    format!("{}/{component}.service", layout::BOOT_LINKS).into()
}

/// Variables can hold a proxy's password, and any user can read a unit.
pub fn environment_path(component: Component) -> PathBuf {
    format!("/etc/skeg/env/{component}").into()
}

pub fn exists_anywhere(component: Component) -> bool {
    let in_prefix = |prefix| disk::exists(format!("{prefix}/systemd/system/{component}.service"));
    ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].into_iter().any(in_prefix)
}

pub fn boot_entry(component: Component) -> (PathBuf, Entry) {
    (boot_link(component), Entry::Link(path(component)))
}

fn environment_entry(service: &Service) -> Option<(PathBuf, Entry)> {
    let entry = || (environment_path(service.component), Entry::private(environment(&service.env)));
    (!service.env.is_empty()).then(entry)
}

pub fn entries(service: &Service) -> Vec<(PathBuf, Entry)> {
    let body = body(service, facts::can_raise_limits());
    let unit = (path(service.component), Entry::public(format!("{HEADING}{}\n{body}", sha256(&body))));
    [unit, boot_entry(service.component)].into_iter().chain(environment_entry(service)).collect()
}

pub fn is_intact(service: &Service) -> bool {
    let unit = disk::read(path(service.component)).ok().flatten().unwrap_or_default();
    is_unedited(&unit) && environment_entry(service).is_none_or(|(path, entry)| entry.is_at(&path))
}

fn is_unedited(unit: &str) -> bool {
    let parts = unit.strip_prefix(HEADING).and_then(|rest| rest.split_once('\n'));
    parts.is_some_and(|(checksum, body)| checksum == sha256(body))
}

fn body(service: &Service, can_raise_limits: bool) -> String {
    let component = service.component;
    let stop_later = STOP_ORDER.iter().skip_while(|group| !group.contains(&component)).skip(1).copied().flatten();
    let after: String = stop_later.map(|other| format!(" {other}.service")).collect();
    let command: Vec<_> = service.command.iter().map(|argument| word(argument)).collect();
    let mut lines = vec![
        "[Unit]".to_owned(),
        format!("Description={component}, installed by skeg"),
        // No Wants=: where the wait for the network is broken, that would hold up every start for minutes.
        format!("After=network.target network-online.target{after}"),
        "StartLimitIntervalSec=0\n\n[Service]".to_owned(),
        format!("Environment=PATH={SEARCH_PATH}"),
    ];
    if !service.env.is_empty() {
        lines.push(format!("EnvironmentFile={}", environment_path(component).display()));
    }
    lines.push(format!("EnvironmentFile=-{}", layout::first_start(component).display()));
    if !service.needs.is_empty() {
        lines.push(format!("ExecStartPre=-{SKEG} node await {component}"));
    }
    lines.push(format!("ExecStart={}", command.join(" \\\n  ")));
    lines.push(format!("SyslogIdentifier={component}\nRestart=always\nRestartSec=1"));
    lines.push(format!("TimeoutStopSec={STOP_SECONDS}\nTasksMax=infinity"));
    if component == Component::Containerd {
        // Pods outlive a restart of their runtime.
        lines.push("Delegate=yes\nKillMode=process".to_owned());
    }
    if can_raise_limits {
        lines.push("LimitNOFILE=1048576\nOOMScoreAdjust=-999".to_owned());
    }
    lines.push("\n[Install]\nWantedBy=multi-user.target\n".to_owned());
    lines.join("\n")
}

/// One argument of `ExecStart=`, with no specifier, variable or separator left in it.
fn word(argument: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=/.,:+@[]".contains(&byte);
    if !argument.is_empty() && argument.bytes().all(is_plain) {
        return argument.to_owned();
    }
    let escape = |byte: u8| match byte {
        b'%' => "%%".to_owned(),
        b'$' => "$$".to_owned(),
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("\"{}\"", argument.bytes().map(escape).collect::<String>())
}

/// The text of an `EnvironmentFile=`.
pub fn environment(variables: &Environment) -> String {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$").replace('`', "\\`");
    variables.iter().map(|(name, value)| format!("{name}=\"{}\"\n", escape(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_stays_one_word_of_text() {
        for (argument, expected) in [
            ("--peer=https://[fd00::1]:2380", "--peer=https://[fd00::1]:2380"),
            ("", r#""""#),
            (";", r#"";""#),
            ("%n $HOME ${HOME}", r#""%%n $$HOME $${HOME}""#),
            (r#"a"b'c\"#, r#""a\"b'c\\""#),
            ("a\nExecStartPost=/bin/false", r#""a\x0aExecStartPost=/bin/false""#),
            ("é", r#""\xc3\xa9""#),
        ] {
            assert_eq!(word(argument), expected);
        }
    }

    #[test]
    fn a_variable_cannot_end_its_own_quotes() {
        let variables = [("A".to_owned(), "x\"\nB=$y`\\".to_owned())].into();
        assert_eq!(environment(&variables), "A=\"x\\\"\nB=\\$y\\`\\\\\"\n");
    }

    #[test]
    fn a_unit_from_an_earlier_template_counts_as_edited_only_if_it_is() {
        let unit = "# Written by skeg, which undoes edits here but leaves drop-ins alone. Checksum: \
                    ae6c63cff33bcfa3b6a2d6d0c9dd19521dedaa351146b1a642d2bfc9cf5a1e1f\n[Unit]\n";
        assert!(is_unedited(unit) && !is_unedited(&format!("{unit}After=mine\n")));
    }
}
