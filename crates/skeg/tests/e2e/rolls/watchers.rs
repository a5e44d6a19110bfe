//! What watches a cluster while it rolls: clients that never retry, and a check of version skew.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::Lab;

const PERIOD: Duration = Duration::from_millis(50);

/// Does something twenty times a second, each time on its own, and keeps the failures.
pub struct Watcher {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Report>,
}

#[derive(Debug)]
pub struct Report {
    pub tries: usize,
    /// When each began, and why it failed.
    pub failures: Vec<(Instant, String)>,
}

impl Watcher {
    fn start<F>(attempt: impl Fn(usize) -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let watch = async move {
            let (mut ticks, mut tries) = (tokio::time::interval(PERIOD), tokio::task::JoinSet::new());
            while !stopped.load(Ordering::Relaxed) {
                ticks.tick().await;
                let (began, outcome) = (Instant::now(), attempt(tries.len()));
                tries.spawn(async move { outcome.await.err().map(|error| (began, format!("{error:#}"))) });
            }
            Report { tries: tries.len(), failures: tries.join_all().await.into_iter().flatten().collect() }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { stop, thread: thread::spawn(move || runtime.block_on(watch)) }
    }

    pub fn finish(self, what: &str) -> Report {
        self.stop.store(true, Ordering::Relaxed);
        let report = self.thread.join().unwrap();
        println!("{what}: {} tries, {} failed", report.tries, report.failures.len());
        report.failures.iter().take(40).for_each(|(began, why)| println!("  {:.1?} ago: {why}", began.elapsed()));
        assert!(report.tries > 0);
        report
    }

    #[track_caller]
    pub fn saw_no_failure(self, what: &str) {
        assert!(self.finish(what).failures.is_empty(), "{what} failed");
    }
}

fn client() -> reqwest::ClientBuilder {
    skeg_pki::install_tls_provider();
    reqwest::Client::builder().retry(reqwest::retry::never()).no_proxy().timeout(Duration::from_secs(20))
}

async fn succeed(request: reqwest::RequestBuilder) -> anyhow::Result<()> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    anyhow::ensure!(status.is_success(), "{status}: {body:.300}");
    Ok(())
}

/// A reader and a writer that connect anew every time.
pub fn api_clients(lab: &Lab, cluster: &str) -> [Watcher; 2] {
    let (builder, namespace) = api(lab, cluster);
    let client = builder.pool_max_idle_per_host(0).build().unwrap();
    let writer = writer(client.clone(), namespace.clone());
    [Watcher::start(move |_| succeed(client.get(&namespace))), writer]
}

/// Writers that each keep one connection for as long as the server lets them.
pub struct KeptConnections {
    /// Over HTTP/1.1 and HTTP/2, with one request at a time.
    patient: [Watcher; 2],
    /// Over HTTP/2, without waiting for replies.
    eager: Watcher,
}

impl KeptConnections {
    pub fn start(lab: &Lab, cluster: &str) -> Self {
        let patient = |builder: reqwest::ClientBuilder, namespace: String| {
            let client = Arc::new(tokio::sync::Mutex::new(builder.build().unwrap()));
            Watcher::start(move |_| {
                let (client, namespace) = (client.clone(), namespace.clone());
                async move { write(&*client.lock().await, &namespace).await }
            })
        };
        let [one, two, eager] = [(); 3].map(|()| api(lab, cluster));
        Self {
            patient: [patient(one.0.http1_only(), one.1), patient(two.0, two.1)],
            eager: writer(eager.0.build().unwrap(), eager.1),
        }
    }

    #[track_caller]
    pub fn lost_no_awaited_write(self) {
        let crossed = self.eager.finish("overlapping writes on a kept HTTP/2 connection").failures;
        let [one, two] = self.patient;
        let reports = [one.finish("writes on a kept HTTP/1.1 connection"), two.finish("writes on a kept HTTP/2 one")];
        assert!(reports.iter().all(|report| report.failures.is_empty()));
        // A server refuses, unprocessed, what crosses its notice to move on.
        let is_refusal =
            |why: &str| why.contains("apiserver is shutting down") || why.contains("not a result of an error");
        assert!(crossed.iter().all(|(_, why)| is_refusal(why)));
    }
}

fn writer(client: reqwest::Client, namespace: String) -> Watcher {
    Watcher::start(move |_| write(&client, &namespace))
}

fn write(client: &reqwest::Client, namespace: &str) -> impl Future<Output = anyhow::Result<()>> + use<> {
    succeed(client.post(format!("{namespace}/configmaps")).json(&json!({"metadata": {"generateName": "written-"}})))
}

/// A client with admin credentials, and the URL of the default namespace.
fn api(lab: &Lab, cluster: &str) -> (reqwest::ClientBuilder, String) {
    let config: Value = serde_json::from_str(&lab.skeg("kubeconfig -o json").arg(cluster).quiet().ok()).unwrap();
    let pem = |pointer| BASE64_STANDARD.decode(config.pointer(pointer).unwrap().as_str().unwrap()).unwrap();
    let identity = [pem("/users/0/user/client-certificate-data"), pem("/users/0/user/client-key-data")].concat();
    let authority =
        reqwest::Certificate::from_pem_bundle(&pem("/clusters/0/cluster/certificate-authority-data")).unwrap();
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let builder = client().tls_certs_only(authority).identity(reqwest::Identity::from_pem(&identity).unwrap());
    (builder, format!("{server}/api/v1/namespaces/default"))
}

/// Asks for a page at each of `targets` in turn, as a load balancer would.
pub fn service_client(targets: Arc<Mutex<Vec<String>>>) -> Watcher {
    let client = client().pool_max_idle_per_host(0).build().unwrap();
    Watcher::start(move |number| {
        let targets = targets.lock().unwrap();
        succeed(client.get(format!("http://{}/etc/hostname", targets[number % targets.len()])))
    })
}

/// Looks at the processes that really run, on all nodes.
pub fn skew() -> Watcher {
    Watcher::start(|_| async {
        let before = minors();
        // A listing is not one instant, so only what shows twice counts.
        check_skew(&before).or_else(|_| check_skew(&minors()))
    })
}

/// The minors that each Kubernetes program speaks.
fn minors() -> BTreeMap<String, Vec<u32>> {
    let mut minors = BTreeMap::<_, Vec<_>>::new();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let command = std::fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        let Some((name, rest)) =
            command.strip_prefix("/opt/skeg/programs/kube").and_then(|rest| rest.split_once("-1."))
        else {
            continue;
        };
        let minor = rest.split_once("--emulated-version=1.").map_or(rest, |(_, emulated)| emulated);
        if !command.contains("\0--version\0") {
            minors.entry(format!("kube{name}")).or_default().push(minor[..2].parse().unwrap());
        }
    }
    minors
}

fn check_skew(minors: &BTreeMap<String, Vec<u32>>) -> anyhow::Result<()> {
    let Some(servers) = minors.get("kube-apiserver") else { return Ok(()) };
    let (oldest, newest) = (*servers.iter().min().unwrap(), *servers.iter().max().unwrap());
    let holds = minors.iter().all(|(program, minors)| {
        let allowed = match program.as_str() {
            "kube-apiserver" => newest - 1..=newest,
            "kubelet" | "kube-proxy" => newest - 3..=oldest,
            _ => newest - 1..=oldest,
        };
        minors.iter().all(|minor| allowed.contains(minor))
    });
    anyhow::ensure!(holds, "the skew policy is broken: {minors:?}");
    Ok(())
}
