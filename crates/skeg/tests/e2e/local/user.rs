//! A first day with skeg: not root, at a terminal, with an empty cache and the default source.

use std::io::Write;
use std::process::{Child, Stdio};

use skeg_artifacts::mirror;

use super::*;
use crate::lab::{self, Hosts, SKEG, script};
use crate::upstream::mirror_folder;

/// The account exists only in the lab's own mounts.
const ACCOUNT: &str = r#"
    chmod 755 .
    for folder in /etc /var/lib; do
      mkdir -p "upper$folder" "work$folder"
      mount -t overlay -o "lowerdir=$folder,upperdir=upper$folder,workdir=work$folder" overlay "$folder"
    done
    mkdir -p machines /var/lib/skeg; mount --bind machines /var/lib/skeg
    echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
    useradd --no-log-init --create-home --home-dir "$PWD/home" --shell /bin/sh skeg-tester
    echo skeg-tester:open-sesame | chpasswd
    echo 'skeg-tester ALL=(ALL) ALL' >/etc/sudoers.d/skeg-tester
"#;

/// The user's shell, on a terminal whose output goes to a file.
struct Terminal {
    script: Child,
    output: PathBuf,
    read: usize,
}

impl Terminal {
    fn open(lab: &Lab) -> Self {
        let output = lab.path("terminal");
        let mut command = std::process::Command::new("setpriv");
        command.args("--reuid skeg-tester --regid skeg-tester --init-groups --reset-env".split(' '));
        command.args(["script", "--quiet", "--command", "cd; stty rows 50 cols 120; sh", "/dev/null"]);
        command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(std::fs::File::create(&output).unwrap());
        Self { script: command.spawn().unwrap(), output, read: 0 }
    }

    fn enter(&mut self, line: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn run(&mut self, command: &str) {
        self.enter(&format!("{command}; printf 'exit%s %s\\n' ed $?"));
    }

    fn unread(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap())[self.read..].into()
    }

    /// Returns what came before `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        eventually(&format!("`{text}` on the terminal"), || {
            [text, "exited "].iter().any(|end| self.unread().contains(end))
        });
        let unread = self.unread();
        let (shown, _) = unread.split_once(text).unwrap_or_else(|| panic!("`{text}` did not come"));
        self.read += shown.len() + text.len();
        shown.into()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the terminal\n{}", self.unread());
        }
        _ = self.script.kill();
        _ = self.script.wait();
    }
}

#[test]
fn a_sudo_user_makes_a_cluster_from_upstream_and_owns_what_skeg_wrote() {
    let files = mirror_folder();
    lab::run(Hosts::none(), |lab| {
        lab.sh(ACCOUNT).ok();
        let mirror = mirror::Server::start(files, "127.0.0.1:0".parse().unwrap()).unwrap();
        std::fs::copy(SKEG, lab.path("skeg")).unwrap();
        let mut cluster = lab.local_cluster("mine", 1, 0);
        cluster.set("artifacts.source", Value::Null).set("artifacts.mirror", mirror.url()).set("version", "1.34");
        let mut terminal = Terminal::open(lab);

        terminal.run("../skeg fetch -f ../mine.yaml");
        assert_holds(&terminal.expect("exited 0"), &["fetch kube-apiserver", "is in the cache"]);
        assert!(mirror.take_requests().iter().any(|path| path.ends_with("/kubelet.sha256")));

        terminal.run("../skeg apply -f ../mine.yaml");
        terminal.expect("Password for skeg-tester: ");
        terminal.enter("open-sesame");
        let progress = terminal.expect("exited 0");
        assert_holds(&progress, &["install kube-apiserver", "\x1b[2K", "`mine` is ready"]);
        assert!(!progress.contains("open-sesame"));
        assert_eq!(mirror.take_requests(), ["/dl.k8s.io/release/stable-1.34.txt"]);
        Command::new(script("usable")).words("home/.kube/config 1").ok();
        assert_eq!(lab.sh("find home ! -user skeg-tester").ok(), "");
        assert_eq!(lab.sh("stat -c %a home/.kube/config home/.local/state/skeg/mine/state.json").ok(), "600\n600");

        for (answer, end) in [("n", "exited 1"), ("y", "exited 0")] {
            terminal.run("../skeg delete mine");
            terminal.expect("Go ahead? [y/N]");
            terminal.enter(answer);
            terminal.expect(end);
            assert_eq!(lab.sh("ls /var/lib/skeg/machines").ok().is_empty(), answer == "y");
        }
    });
}
