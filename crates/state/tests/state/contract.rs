//! What every kind of store must do.

use serde_json::{Value, json};
use skeg_state::{Entry, Holder, Lock, Locked, Outcome, Store};

use super::sandbox::fails_with;

pub async fn lock(store: &Store) -> Lock {
    store.lock("prod", Holder::current("apply")).await.unwrap()
}

pub async fn save(store: &Store, document: Value) {
    let lock = lock(store).await;
    lock.write(&document).await.unwrap();
    lock.release().await.unwrap();
}

pub async fn document(store: &Store) -> anyhow::Result<Option<Value>> {
    store.read("prod").await
}

pub fn entry(second: i64, outcome: Outcome) -> Entry {
    let time = jiff::Timestamp::from_second(second).unwrap();
    Entry { time, who: "ann@laptop".into(), command: "apply".into(), summary: format!("at\n{second}"), outcome }
}

pub async fn documents_come_and_go(store: &Store) {
    let (prod, other) = (lock(store).await, store.lock("prod-2", Holder::current("up")).await.unwrap());
    assert!(store.names().await.unwrap().is_empty());
    assert_eq!(document(store).await.unwrap(), None);
    other.write(&"other").await.unwrap();
    for round in 0..2 {
        prod.write(&json!({"round": round})).await.unwrap();
        assert_eq!(document(store).await.unwrap(), Some(json!({"round": round})));
    }
    assert_eq!(store.names().await.unwrap(), ["prod", "prod-2"]);

    prod.log(&entry(1, Outcome::Done)).await.unwrap();
    prod.remove().await.unwrap();
    prod.remove().await.unwrap();
    assert_eq!(document(store).await.unwrap(), None);
    assert_eq!(store.names().await.unwrap(), ["prod-2"]);
    assert_eq!(store.history("prod").await.unwrap(), [entry(1, Outcome::Done)]);

    prod.write(&"again").await.unwrap();
    assert_eq!(document(store).await.unwrap(), Some(json!("again")));
}

pub async fn one_of_many_gets_the_lock(store: &Store) {
    let contenders = (0..4).map(|number| {
        let (store, holder) = (store.clone(), Holder::current(&format!("apply {number}")));
        tokio::spawn(async move { store.lock("prod", holder.clone()).await.map(|lock| (lock, holder)) })
    });
    let results = futures::future::try_join_all(contenders).await.unwrap();
    let (mut winners, losers): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert_eq!(winners.len(), 1, "{losers:?}");
    let (winner, holder) = winners.remove(0).unwrap();
    for loser in losers {
        assert_eq!(loser.as_ref().unwrap_err().downcast_ref::<Locked>().unwrap().holder, holder);
        fails_with(loser, &format!("locked by {} (`{}`, pid {}", holder.who, holder.command, holder.pid));
    }
    winner.release().await.unwrap();
    save(store, json!("next")).await;
}

pub async fn history_has_one_entry_a_run(store: &Store) {
    let failed = || Outcome::Failed("no quorum".into());
    for (start, end) in [(10, Some(Outcome::Done)), (20, None), (30, Some(failed()))] {
        let lock = lock(store).await;
        lock.log(&entry(start, Outcome::Started)).await.unwrap();
        if let Some(end) = end {
            lock.log(&entry(start + 1, end)).await.unwrap();
        }
        lock.release().await.unwrap();
    }
    let ended = |start, outcome| Entry { time: entry(start, Outcome::Started).time, ..entry(start + 1, outcome) };
    let expected = [ended(10, Outcome::Done), entry(20, Outcome::Started), ended(30, failed())];
    assert_eq!(store.history("prod").await.unwrap(), expected);
}
