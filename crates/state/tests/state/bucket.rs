use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use age::secrecy::ExposeSecret;
use serde_json::{Value, json};
use skeg_state::{Holder, Outcome};

use crate::contract::{self, document, entry, lock, save};
use crate::moto::{Fault, Relay, get, open, put, recipient, store, url, with_bucket};
use crate::sandbox::{fails_with, run, write};

const DOCUMENT: &str = "prod/state.json.age";

#[test]
fn documents_come_and_go() {
    with_bucket(&[], async {
        put("deeper/prod/state.json.age", b"another team's").await;
        contract::documents_come_and_go(&store("ann").await).await;
    });
}

#[test]
fn one_of_many_gets_the_lock() {
    with_bucket(&[], async { contract::one_of_many_gets_the_lock(&store("ann").await).await });
}

#[test]
fn history_has_one_entry_a_run() {
    with_bucket(&[], async { contract::history_has_one_entry_a_run(&store("ann").await).await });
}

#[test]
fn the_age_program_and_skeg_read_each_other() {
    with_bucket(&[], async {
        let store = store("ann").await;
        save(&store, json!({"key": "marker-secret"})).await;
        let stored = get(DOCUMENT).await;
        assert!(!String::from_utf8_lossy(&stored).contains("marker-secret"));
        write("stored", stored);
        let plain = run(Command::new("age").args(["--decrypt", "-i", "ann", "stored"]));
        assert_eq!(plain.parse::<Value>().unwrap()["document"], json!({"key": "marker-secret"}));

        let rewrite = async |plain: String| {
            write("plain", plain);
            run(Command::new("age").args(["-r", &recipient("ann"), "-o", "stored", "plain"]));
            put(DOCUMENT, &std::fs::read("stored").unwrap()).await;
            document(&store).await
        };
        assert_eq!(rewrite(plain.replace("marker-secret", "edited")).await.unwrap(), Some(json!({"key": "edited"})));
        fails_with(rewrite(r#"{"format": 2}"#.into()).await, "needs a newer skeg");
    });
}

#[test]
fn a_lock_and_a_marker_of_format_1_are_understood_and_a_newer_lock_is_left_alone() {
    with_bucket(&[], async {
        let store = store("ann").await;
        put(DOCUMENT, b"skeg keeps no cluster here 0123456789abcdef").await;
        put("prod/lock.json", br#"{"format":1,"holder":null,"lease":"0a","nonce":"1b"}"#).await;
        assert_eq!((store.names().await.unwrap().len(), document(&store).await.unwrap()), (0, None));
        save(&store, json!(1)).await;
        put("prod/lock.json", br#"{"format":2}"#).await;
        fails_with(store.lock("prod", Holder::current("apply")).await, "needs a newer skeg");
    });
}

#[test]
fn a_teammate_stays_a_recipient_until_dropped() {
    with_bucket(&[], async {
        let (ann, bob) = (store("ann").await, store("bob").await);
        save(&ann, json!(1)).await;
        fails_with(document(&bob).await, "not encrypted to the key in bob");
        fails_with(bob.lock("prod", Holder::current("apply")).await, "not encrypted to the key in bob");

        // Locking is enough, so that an `apply` with nothing to do lets him in.
        lock(&open(&url(), "ann", &[recipient("bob")]).await.unwrap()).await.release().await.unwrap();
        save(&bob, json!(2)).await;
        assert_eq!(document(&ann).await.unwrap(), Some(json!(2)));
        save(&ann, json!(3)).await;
        assert_eq!(document(&bob).await.unwrap(), Some(json!(3)));

        let lock = lock(&ann).await;
        fails_with(lock.drop_recipient(&recipient("ann")).await, "own key");
        fails_with(lock.drop_recipient(&recipient("eve")).await, "not one of its recipients");
        lock.drop_recipient(&recipient("bob")).await.unwrap();
        assert_eq!(document(&ann).await.unwrap(), Some(json!(3)));
        assert_eq!(ann.recipients("prod").await.unwrap(), [recipient("ann")]);
        fails_with(document(&bob).await, "not encrypted to");
    });
}

#[test]
fn post_quantum_keys_work_but_do_not_mix_with_classic_ones() {
    with_bucket(&[], async {
        let key = age::pq::Identity::generate();
        write("pq", key.to_string().expose_secret());
        let location = skeg_state::Location::S3 { url: url(), identity: "pq".into(), recipients: Vec::new() };
        let store = skeg_state::Store::open(&location).await.unwrap();
        save(&store, json!(1)).await;
        assert_eq!(document(&store).await.unwrap(), Some(json!(1)));
        fails_with(open(&url(), "ann", &[key.to_public().to_string()]).await.map(drop), "post-quantum");
    });
}

#[test]
fn bad_settings_are_refused_and_a_secret_key_is_not_repeated() {
    with_bucket(&[], async {
        for url in ["bucket/prefix", "s3://", "s3://../x", "s3://a?b", "s3://bucket/a/../b"] {
            fails_with(open(url, "ann", &[]).await.map(drop), &format!("cannot use {url}"));
        }
        fails_with(open(&url(), "ann", &["bob".into()]).await.map(drop), "\"bob\" is not an age recipient");
        let secret = std::fs::read_to_string("ann").unwrap().lines().last().unwrap().to_owned();
        let message = fails_with(open(&url(), "ann", std::slice::from_ref(&secret)).await.map(drop), "secret age key");
        assert!(!message.contains(&secret));
    });
}

#[test]
fn a_missing_bucket_or_a_damaged_object_is_never_an_absent_cluster() {
    with_bucket(&[], async {
        let misspelt = open("s3://no-such-bucket", "ann", &[]).await.unwrap();
        fails_with(document(&misspelt).await, "the bucket does not exist");
        fails_with(misspelt.names().await, "the bucket does not exist");

        let store = store("ann").await;
        save(&store, json!("keys")).await;
        let whole = get(DOCUMENT).await;
        let mut altered = whole.clone();
        *altered.last_mut().unwrap() ^= 1;
        for damaged in [&whole[..whole.len() - 1], &whole[..43], &altered, b""] {
            put(DOCUMENT, damaged).await;
            fails_with(document(&store).await, "damaged");
        }
    });
}

#[test]
fn the_lock_of_a_process_that_is_gone_from_this_machine_is_taken_without_waiting_for_its_lease() {
    with_bucket(&[], async {
        let (store, mut process) = (store("ann").await, Command::new("sleep").arg("180").spawn().unwrap());
        let mut holder = Holder::current("apply");
        holder.pid = process.id();
        // This lease goes on being renewed, so only the death of the process can free it.
        let old = store.lock("prod", holder).await.unwrap();
        process.kill().unwrap();
        process.wait().unwrap();

        let new = lock(&store).await;
        new.write(&"new").await.unwrap();
        old.lost().await;
        fails_with(old.write(&"old").await, "lost the lock");
        fails_with(old.remove().await, "lost the lock");
        old.release().await.unwrap();
        assert_eq!(document(&store).await.unwrap(), Some(json!("new")));
        new.write(&"still held").await.unwrap();
    });
}

#[test]
fn a_holder_that_is_cut_off_is_replaced_and_its_late_write_is_refused() {
    with_bucket(&[], async {
        let is_write = |head: &str| head.starts_with("PUT") && head.contains(DOCUMENT);
        let relay = Relay::start(move |head| if is_write(head) { Fault::Stall } else { Fault::None }).await;
        let (store, far) = (store("ann").await, relay.store("ann").await);
        save(&store, json!("before")).await;
        let mut holder = Holder::current("apply");
        holder.since = jiff::Timestamp::MAX;
        let old = far.lock("prod", holder).await.unwrap();

        let take_over = async {
            _ = relay.stalled.subscribe().wait_for(|stalled| *stalled).await;
            // A renewal that was already on its way makes the holder look alive once more.
            let new = match store.lock("prod", Holder::current("apply")).await {
                Ok(new) => new,
                Err(_) => lock(&store).await,
            };
            old.lost().await;
            relay.stalled.send_replace(false);
            new
        };
        let (late, new) = tokio::join!(old.write(&"late"), take_over);
        assert!(late.is_err());
        assert_eq!(document(&store).await.unwrap(), Some(json!("before")));
        old.log(&entry(1, Outcome::Failed("lost".into()))).await.unwrap();
        new.write(&"after").await.unwrap();
    });
}

#[test]
fn a_write_whose_answer_is_lost_counts_once() {
    with_bucket(&[], async {
        let puts = AtomicUsize::new(0);
        let relay = Relay::start(move |head| match head.starts_with("PUT") {
            true if puts.fetch_add(1, Ordering::Relaxed).is_multiple_of(2) => Fault::LoseAnswer,
            _ => Fault::None,
        });
        let store = relay.await.store("ann").await;
        let lock = lock(&store).await;
        lock.write(&1).await.unwrap();
        lock.log(&entry(1, Outcome::Done)).await.unwrap();
        lock.release().await.unwrap();
        assert_eq!(document(&store).await.unwrap(), Some(json!(1)));
        assert_eq!(store.history("prod").await.unwrap().len(), 1);
    });
}

#[test]
fn a_server_that_ignores_conditions_is_refused() {
    with_bucket(&[], async {
        let relay = Relay::start(|head| {
            *head = head.replace("\nif-", "\nignored-");
            Fault::None
        });
        let store = relay.await.store("ann").await;
        fails_with(store.lock("prod", Holder::current("apply")).await, "ignores conditional writes");
    });
}
