//! Hetzner Cloud and AWS, against their emulations. The stories here are told of both.

mod aws;
mod descriptions;
pub mod emulated;
mod figures;
mod hetzner;

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use skeg_makers::{Client, Found, Maker};

use crate::contract::{self, order};
use emulated::{Aws, Cloud, Fault, Hetzner, Service};

/// Adds to a file in the test's own home.
fn append(path: &str, text: &str) {
    let path = std::env::home_dir().unwrap().join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// An emulated cloud, and the file's settings that lead to it.
struct Site<S> {
    cloud: Cloud<S>,
    settings: Value,
}

impl<S: Service> Site<S> {
    fn new() -> Self {
        let cloud = Cloud::<S>::start(Box::new(|_, _| {}));
        let (name, url) = (format!("at-{}", cloud.port), cloud.url());
        let settings = if S::PROVIDER == "aws" {
            append(".aws/config", &format!("[profile {name}]\nendpoint_url = {url}\n"));
            append(".aws/credentials", &format!("[{name}]\naws_access_key_id = test\naws_secret_access_key = test\n"));
            json!({"profile": name, "region": Aws::REGION})
        } else {
            let context = format!("name = '{name}'\ntoken = '{}'\npreferences.endpoint = '{url}'", Hetzner::TOKEN);
            append(".config/hcloud/cli.toml", &format!("[[contexts]]\n{context}\n"));
            json!({"context": name})
        };
        cloud.state().service.add_stranger("bystander", None);
        Self { cloud, settings }
    }

    /// Of a cluster with one control plane and `workers`.
    fn client(&self, workers: u32) -> Client {
        let spec =
            json!({"provider": {S::PROVIDER: self.settings}, "workers": [{"name": "general", "replicas": workers}]});
        contract::client("ours", "a", spec)
    }

    fn running(&self) -> Vec<String> {
        let mut names: Vec<_> = self.cloud.state().service.running().into_iter().map(|(name, _)| name).collect();
        names.retain(|name| name != "bystander");
        names.sort();
        names
    }

    /// Ends `run` at that call, as `kill -9` would. False if it made fewer calls.
    async fn kill_at<T>(&self, call: usize, run: impl Future<Output = Result<T>>) -> bool {
        self.cloud.freeze_at(call, |_| true);
        let frozen = async {
            while !self.cloud.state().is_frozen {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let was_killed = tokio::select! {
            outcome = run => outcome.map(|_| false).unwrap(),
            () = frozen => true,
        };
        self.cloud.forget_client();
        was_killed
    }
}

async fn open(client: &Client) -> Box<dyn Maker> {
    skeg_makers::open(client.clone()).await.unwrap()
}

/// As a new run would.
async fn create(client: &Client, settings: &Value) -> Result<Vec<Found>> {
    let maker = skeg_makers::open(client.clone()).await?;
    maker.prepare().await?;
    let orders: Vec<_> =
        (0..client.spec.pools().map(|pool| pool.size).sum()).map(|slot| order(client, slot, settings)).collect();
    try_join_all(orders.iter().map(|order| maker.make(order))).await
}

async fn delete(client: &Client) -> Result<()> {
    let maker = open(client).await;
    try_join_all(maker.list().await?.iter().map(|found| maker.destroy(&found.name))).await?;
    maker.release().await
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let error = format!("{:#}", outcome.err().unwrap_or_else(|| panic!("it passed, despite `{cause}`")));
    assert!(error.contains(cause), "`{cause}` is not in: {error}");
}

fn with_disk() -> Value {
    json!({"extraDisksGiB": [10]})
}

async fn keeps_the_contract<S: Service>(site: &Site<S>) {
    let account = async || json!(site.cloud.account());
    contract::holds(json!({S::PROVIDER: site.settings}), with_disk(), account).await;
}

/// Each of `rounds` gives the faults of the first calls of every kind.
async fn outlasts_faults<S: Service>(site: &Site<S>, rounds: &[&'static [Fault]]) {
    let (client, before) = (site.client(2), site.cloud.account());
    create(&client, &with_disk()).await.unwrap();
    let whole = (site.cloud.census(), site.running());
    delete(&client).await.unwrap();
    for faults in rounds {
        site.cloud.misbehave(faults);
        create(&client, &with_disk()).await.unwrap();
        assert_eq!((site.cloud.census(), site.running()), whole, "after {faults:?}");
        assert_eq!(site.cloud.state().service.targets().len(), 1);
        delete(&client).await.unwrap();
        assert_eq!(site.cloud.account(), before, "after {faults:?}");
    }
}

/// The sites share the calls out among them.
async fn outlasts_a_kill_at_every_call<S: Service>(sites: &[Site<S>]) {
    let story = async |(first, site): (usize, &Site<S>)| {
        let (client, settings, before) = (site.client(1), with_disk(), site.cloud.account());
        create(&client, &settings).await.unwrap();
        let whole = (site.cloud.census(), site.running());
        delete(&client).await.unwrap();
        for call in (first..1000).step_by(sites.len()) {
            // No order is given again after its cluster was deleted.
            let [client, other] =
                ["a", "b"].map(|it| Client { id: format!("{it}{call:03}{:028}", 0), ..client.clone() });
            let in_creation = site.kill_at(call, create(&client, &settings)).await;
            create(&client, &settings).await.unwrap();
            assert_eq!((site.cloud.census(), site.running()), whole, "after a kill at call {call} of creation");
            let in_deletion = site.kill_at(call, delete(&client)).await;
            delete(&client).await.unwrap();
            assert_eq!(site.cloud.account(), before, "after a kill at call {call} of deletion");
            if !in_creation && !in_deletion {
                return call;
            }
            site.kill_at(call, create(&other, &settings)).await;
            // No client can delete what the cloud does not list yet.
            site.cloud.account();
            delete(&other).await.unwrap();
            assert_eq!(site.cloud.account(), before, "after giving up at call {call} of creation");
        }
        panic!("the calls do not end");
    };
    let calls = join_all((1..).zip(sites).map(story)).await.into_iter().min().unwrap();
    println!("killed at each of {} calls", calls - 1);
    assert!(calls > 20);
}

async fn yields_to_a_stranger<S: Service>(site: &Site<S>) {
    let (client, before) = (site.client(1), site.cloud.account());
    create(&client, &json!({})).await.unwrap();
    let stranger = site.cloud.state().service.add_stranger("lodger", Some("ours"));
    assert_fails(delete(&client).await, &stranger);
    assert_eq!(site.running(), ["lodger"]);
    assert!(!open(&client).await.holdings().await.unwrap().is_empty());
    site.cloud.state().service.delete_machine("lodger");
    site.cloud.account();
    delete(&client).await.unwrap();
    assert_eq!(site.cloud.account(), before);
}
