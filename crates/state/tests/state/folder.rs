use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use skeg_state::{Folders, Holder, Location, Outcome, Store};

use crate::contract::{self, document, entry, lock, save};
use crate::sandbox::{fails_with, mode, sandbox, this_test, write};

const DOCUMENT: &str = "state/prod/state.json";

async fn store() -> Store {
    Store::open(&Location::Folder("state".into())).await.unwrap()
}

#[test]
fn documents_come_and_go() {
    sandbox(&[], async { contract::documents_come_and_go(&store().await).await });
}

#[test]
fn one_of_many_gets_the_lock() {
    sandbox(&[], async { contract::one_of_many_gets_the_lock(&store().await).await });
}

#[test]
fn history_has_one_entry_a_run() {
    sandbox(&[], async { contract::history_has_one_entry_a_run(&store().await).await });
}

#[test]
fn looking_and_bad_names_create_nothing() {
    sandbox(&[], async {
        let store = store().await;
        assert!(store.names().await.unwrap().is_empty());
        assert!(store.history("prod").await.unwrap().is_empty());
        assert_eq!(document(&store).await.unwrap(), None);
        for name in ["", ".", "..", "../prod", "a/b", "Prod", "a\0", &"a".repeat(64)] {
            fails_with(store.read::<Value>(name).await, "not a cluster's name");
            fails_with(store.history(name).await, "not a cluster's name");
            fails_with(store.lock(name, Holder::current("apply")).await, "not a cluster's name");
        }
        assert_eq!(fs::read_dir(".").unwrap().count(), 0);
    });
}

#[test]
fn everything_is_private_even_in_a_folder_that_was_not() {
    sandbox(&[], async {
        fs::create_dir_all("state/prod").unwrap();
        let lock = lock(&store().await).await;
        lock.write(&"keys").await.unwrap();
        lock.log(&entry(1, Outcome::Done)).await.unwrap();
        assert_eq!(mode("state/prod"), 0o700);
        let modes: Vec<_> = fs::read_dir("state/prod").unwrap().map(|file| mode(file.unwrap().path())).collect();
        assert_eq!(modes, [0o600; 3]);
    });
}

#[test]
fn a_damaged_or_newer_document_is_an_error_that_quotes_no_secret() {
    sandbox(&[], async {
        let store = store().await;
        save(&store, json!({"port": "marker-secret"})).await;
        let misfit = store.read::<std::collections::HashMap<String, u16>>("prod").await;
        assert!(!fails_with(misfit, "damaged").contains("marker-secret"));

        let whole = fs::read(DOCUMENT).unwrap();
        for damaged in [&whole[..whole.len() - 1], b"", b"{}", b"null", br#"{"format": 1}"#] {
            write(DOCUMENT, damaged);
            assert!(fails_with(document(&store).await, "damaged").contains("`prod`"));
            assert_eq!(store.names().await.unwrap(), ["prod"]);
        }
        write(DOCUMENT, r#"{"format": 2, "shape": "unknown"}"#);
        fails_with(document(&store).await, "format 2, which needs a newer skeg");
    });
}

#[test]
fn a_folder_of_format_1_opens() {
    sandbox(&[], async {
        let store = store().await;
        write(DOCUMENT, r#"{"format":1,"document":{"any":"thing"}}"#);
        assert_eq!(document(&store).await.unwrap(), Some(json!({"any": "thing"})));

        let common = r#""time":"1970-01-01T00:00:01Z","who":"ann@laptop","command":"apply","summary":"at\n1""#;
        let line = |run, outcome| format!(r#"{{"format":1,"run":"{run}",{common},"outcome":{outcome}}}"#);
        let lines = [line(1, r#""started""#), line(2, r#""done""#), line(3, r#"{"failed":"why"}"#)].join("\n");
        write("state/prod/history.jsonl", &lines);
        let outcomes = [Outcome::Started, Outcome::Done, Outcome::Failed("why".into())];
        assert_eq!(store.history("prod").await.unwrap(), outcomes.map(|outcome| entry(1, outcome)));
        write("state/prod/history.jsonl", lines + "\n{\"format\":2}");
        fails_with(store.history("prod").await, "needs a newer skeg");

        let _held = lock(&store).await;
        let holder = r#"{"who":"bo@desk","command":"up","pid":7,"since":"1970-01-01T00:00:01Z","processTable":"t"}"#;
        write("state/prod/lock", format!(r#"{{"format":1,"holder":{holder}}}"#));
        fails_with(store.lock("prod", Holder::current("apply")).await, "locked by bo@desk (`up`, pid 7, since 1970");
    });
}

#[test]
fn history_survives_a_torn_line() {
    sandbox(&[], async {
        let (store, path) = (store().await, "state/prod/history.jsonl");
        let killed = lock(&store).await;
        killed.log(&entry(1, Outcome::Started)).await.unwrap();
        killed.log(&entry(2, Outcome::Done)).await.unwrap();
        drop(killed);
        let whole = fs::read(path).unwrap();
        write(path, &whole[..whole.len() - 9]);
        lock(&store).await.log(&entry(3, Outcome::Done)).await.unwrap();
        assert_eq!(store.history("prod").await.unwrap(), [entry(1, Outcome::Started), entry(3, Outcome::Done)]);
    });
}

#[test]
fn a_killed_writer_leaves_a_whole_document_and_no_lock_though_its_child_lives() {
    sandbox(&[], async {
        let (store, big) = (store().await, json!("k".repeat(100_000)));
        if env::var_os("WRITER").is_some() {
            let lock = lock(&store).await;
            let _child = tokio::process::Command::new("cat").spawn().unwrap();
            loop {
                lock.write(&big).await.unwrap();
                println!("written");
            }
        }
        for writes in 0..5 {
            let mut command = this_test(Command::new("env"));
            let mut writer = command.env("WRITER", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let _keeps_cat_alive = writer.stdin.take();
            let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
            lines.by_ref().filter(|line| line.ends_with("written")).nth(writes).unwrap();
            writer.kill().unwrap();
            writer.wait().unwrap();

            write("state/prod/.skeg-draft", "keys");
            let _lock = lock(&store).await;
            assert_eq!(document(&store).await.unwrap().as_ref(), Some(&big));
            assert_eq!(fs::read_dir("state/prod").unwrap().count(), 2, "drafts are cleared");
        }
    });
}

#[test]
fn skeg_variables_come_first_and_are_made_absolute() {
    let variables = [("SKEG_HOME", "here"), ("XDG_STATE_HOME", "/x"), ("SKEG_CACHE", ""), ("XDG_CACHE_HOME", "/y")];
    sandbox(&variables, async {
        let expected = Folders { home: env::current_dir().unwrap().join("here"), cache: "/y/skeg".into() };
        assert_eq!(Folders::from_env().unwrap(), expected);
    });
}

#[test]
fn a_relative_xdg_folder_is_ignored() {
    sandbox(&[("XDG_STATE_HOME", "relative")], async {
        let home = |path| Path::new(&env::var("HOME").unwrap()).join(path);
        let expected = Folders { home: home(".local/state/skeg"), cache: home(".cache/skeg") };
        assert_eq!(Folders::from_env().unwrap(), expected);
    });
}
