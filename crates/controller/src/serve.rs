//! The controller's process: it takes the lead, watches the resources, and tends each in a task of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use skeg_engine::{Confinement, Options};
use skeg_kube::Api;
use skeg_state::{Folders, Holder, Lease, Locked};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use crate::metrics::Metrics;
use crate::reconcile::{Next, reconcile};
use crate::report::Log;
use crate::resource::{Key, PREFIX};

/// Edits have turns of their own, so that none queues behind routine looks.
const EDITS_AT_ONCE: usize = 16;
const LOOKS_AT_ONCE: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const STANDBY_PAUSE: Duration = Duration::from_secs(2);
/// For the runs that were dropped to give their locks back.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Settings {
    pub api: Api,
    pub folders: Folders,
    pub options: Options,
    pub confinement: Confinement,
    /// From one look at a cluster to the next, and the longest back-off.
    pub interval: Duration,
    /// How many clusters are changed at a time.
    pub concurrency: usize,
    pub metrics: Option<SocketAddr>,
}

pub struct Controller {
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    pub changes: Semaphore,
    edits: Semaphore,
    looks: Semaphore,
}

/// All of a resource that is kept in memory. A change to it ends the run in hand, as a kill would, and starts another.
#[derive(PartialEq)]
struct Intent {
    uid: Option<String>,
    generation: Option<i64>,
    is_deleted: bool,
    annotations: BTreeMap<String, String>,
}

/// The cluster of the pod that this runs in.
pub fn own_cluster() -> Result<Api> {
    let Ok(config) = kube::Config::incluster() else { crate::refuse!("skeg is not in a pod; give --kubeconfig") };
    Ok(Api(config.try_into()?))
}

/// Runs until it is told to end, or loses the lead.
pub async fn serve(settings: Settings) -> Result<()> {
    let (metrics, mut ending) = (Arc::new(Metrics::default()), signal(SignalKind::terminate())?);
    if let Some(address) = settings.metrics {
        metrics.clone().listen(address).await.with_context(|| format!("cannot listen on {address}"))?;
    }
    let lease = tokio::select! { lease = take_lead(&settings.api) => lease, _ = ending.recv() => return Ok(()) };
    eprintln!("leading");
    metrics.lead();
    let [changes, edits, looks] = [settings.concurrency, EDITS_AT_ONCE, LOOKS_AT_ONCE].map(Semaphore::new);
    let (controller, tasks) = (Rc::new(Controller { settings, metrics, changes, edits, looks }), LocalSet::new());
    tokio::select! {
        () = tasks.run_until(controller.watch()) => bail!("the watch of the resources has ended"),
        () = lease.lost() => bail!("this controller could not keep the lead"),
        _ = ending.recv() => {}
    }
    drop(tasks);
    sleep(LAST_WORDS).await;
    lease.release().await
}

async fn take_lead(api: &Api) -> Lease {
    loop {
        match skeg_state::lead(api, Holder::current("skeg controller")).await {
            Ok(lease) => return lease,
            Err(error) if error.is::<Locked>() => {}
            Err(error) => eprintln!("cannot take the lead: {error:#}"),
        }
        sleep(STANDBY_PAUSE).await;
    }
}

impl Controller {
    pub fn folder_of(&self, key: &Key) -> PathBuf {
        self.settings.folders.home.join("files").join(&key.namespace).join(&key.name)
    }

    async fn watch(self: Rc<Self>) {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("skeg.dev", "v1alpha1", skeg_spec::KIND));
        let resources = kube::Api::<DynamicObject>::all_with(self.settings.api.0.clone(), &kind);
        let mut events = Box::pin(watcher(resources, watcher::Config::default().page_size(100)).default_backoff());
        let (mut tended, mut listed) = (BTreeMap::<Key, watch::Sender<Intent>>::new(), BTreeSet::new());
        let key_of = |object: &DynamicObject| Key {
            namespace: object.metadata.namespace.clone().unwrap_or_default(),
            name: object.metadata.name.clone().unwrap_or_default(),
        };
        while let Some(event) = events.next().await {
            match event {
                Err(error) => eprintln!("cannot watch the resources: {error}"),
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitDone) => tended.retain(|key, _| listed.contains(key)),
                Ok(watcher::Event::Delete(object)) => {
                    listed.remove(&key_of(&object));
                    tended.remove(&key_of(&object));
                }
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    let (key, DynamicObject { metadata, data, .. }) = (key_of(&object), object);
                    let mut annotations = metadata.annotations.unwrap_or_default();
                    annotations.retain(|name, _| name.starts_with(PREFIX));
                    let (generation, is_deleted) = (metadata.generation, metadata.deletion_timestamp.is_some());
                    let intent = Intent { uid: metadata.uid, generation, is_deleted, annotations };
                    listed.insert(key.clone());
                    match tended.get(&key) {
                        Some(task) if *task.borrow() == intent => {}
                        Some(task) => _ = task.send_replace(intent),
                        None => {
                            let is_edited = data["status"]["observedGeneration"].as_i64() != generation;
                            let (sender, receiver) = watch::channel(intent);
                            spawn_local(self.clone().tend(key.clone(), receiver, is_edited));
                            tended.insert(key, sender);
                        }
                    }
                }
            }
        }
    }

    /// Ends when the resource is gone.
    async fn tend(self: Rc<Self>, key: Key, mut intent: watch::Receiver<Intent>, mut is_edited: bool) {
        loop {
            tokio::select! {
                () = self.keep_right(&key, is_edited) => {}
                changed = intent.changed() => if changed.is_err() { break },
            }
            is_edited = true;
        }
        self.metrics.note(&key, None);
        _ = std::fs::remove_dir_all(self.folder_of(&key));
    }

    async fn keep_right(&self, key: &Key, is_edited: bool) {
        let (mut queue, mut retry) = (if is_edited { &self.edits } else { &self.looks }, FIRST_RETRY);
        while let Ok(turn) = queue.acquire().await {
            let started = Instant::now();
            let outcome = Box::pin(reconcile(self, key, turn)).await;
            self.metrics.count(outcome.is_ok(), started.elapsed());
            let next = outcome.unwrap_or_else(|error| {
                Log(key.clone()).say(format!("error: {error:#}"));
                Next::BackOff
            });
            let pause;
            (pause, retry) = match next {
                Next::After(pause) => (pause, FIRST_RETRY),
                Next::BackOff => (retry, self.settings.interval.min(retry * 2)),
                Next::Never => std::future::pending().await,
            };
            sleep(pause).await;
            queue = &self.looks;
        }
    }
}
