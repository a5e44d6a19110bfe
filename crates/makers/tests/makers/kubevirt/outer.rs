//! The cluster that runs KubeVirt: a real API server, behind a relay that plays the controllers and loses replies.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use skeg_artifacts::Artifacts;
use skeg_kube::Api;
use skeg_makers::retry::until;
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, DEFAULT_VERSION, Source};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

pub const MACHINES: &str = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines";
pub const INSTANCES: &str = "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances";
pub const DISKS: &str = "/apis/cdi.kubevirt.io/v1beta1/namespaces/default/datavolumes";
pub const SOURCES: &str = "/apis/cdi.kubevirt.io/v1beta1/namespaces/default/datasources";
pub const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

const START: &str = r#"
openssl ecparam -genkey -name prime256v1 -noout -out key
echo token,admin,1,system:masters >tokens
"$0/bin/etcd" --unsafe-no-fsync >etcd.log 2>&1 &
"$1/bin/kube-apiserver" --etcd-servers http://127.0.0.1:2379 --cert-dir . --token-auth-file tokens \
  --bind-address 127.0.0.1 --advertise-address 10.0.0.1 --endpoint-reconciler-type none \
  --service-cluster-ip-range 10.200.0.0/24 --service-account-issuer lab --service-account-key-file key \
  --service-account-signing-key-file key --disable-admission-plugins ServiceAccount,StorageObjectInUseProtection \
  >api.log 2>&1 &
mkdir -p ~/bin
ln -s /bin/true ~/bin/virtctl
"#;

#[derive(Default)]
pub struct Play {
    /// Whether the controllers do nothing.
    pub is_stalled: bool,
    /// Whether CDI is too old to know of checksums.
    pub drops_checksums: bool,
    /// After this many changes the reply has this status instead, or with 0 is lost.
    pub fault: Option<(u32, u16)>,
    has_news: bool,
    pods: u32,
}

pub struct Outer {
    pub api: Api,
    pub play: Mutex<Play>,
    pub folder: TempDir,
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Outer {
    pub async fn start() -> Arc<Self> {
        let lab = std::env::var_os("SKEG_LAB").map_or("/var/tmp/skeg-lab".into(), PathBuf::from);
        let (artifacts, origin) = (Artifacts::new(lab.join("skeg"), Arc::new(drop)), Source::Packages.into());
        let release =
            artifacts.cached_release(&origin, DEFAULT_VERSION, Arch::NATIVE).expect("`scripts/test` fetches it");
        let (folder, mut command) = (TempDir::new().unwrap(), Command::new("sh"));
        command.args(["-ec", START]).current_dir(&folder);
        for name in [ProgramName::Etcd, ProgramName::KubeApiserver] {
            command.arg(artifacts.program(&origin, &release, name).await.unwrap().folder);
        }
        assert!(command.status().unwrap().success());
        let listener = TcpListener::bind("127.0.0.1:8001").await.unwrap();
        let direct = json!({"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true});
        for (name, cluster) in [("direct", direct), ("relayed", json!({"server": "http://127.0.0.1:8001"}))] {
            let user = if name == "direct" { json!({"token": "token"}) } else { json!({}) };
            std::fs::write(folder.path().join(name), skeg_pki::kubeconfig(name, cluster, user).to_string()).unwrap();
        }
        let api = Api::connect(Some(&folder.path().join("direct")), None).await.unwrap();
        let outer = Arc::new(Self { api, play: Mutex::default(), folder });
        for path in ["/readyz", "/api/v1/namespaces/default/services/kubernetes"] {
            outer.await_answer(path).await;
        }
        let relay = outer.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let relay = relay.clone();
                tokio::spawn(
                    async move { relay.answer(stream).await.inspect_err(|error| println!("relay: {error:#}")) },
                );
            }
        });
        outer
    }

    async fn await_answer(&self, path: &str) {
        until(path, Duration::from_secs(120), async || Ok(self.api.text(path).await.ok())).await.unwrap();
    }

    /// The definitions take any fields.
    pub async fn install_kubevirt(&self) {
        for (path, kind) in [
            (MACHINES, "VirtualMachine"),
            (INSTANCES, "VirtualMachineInstance"),
            (DISKS, "DataVolume"),
            (SOURCES, "DataSource"),
        ] {
            let [_, _, group, version, .., plural] = path.split('/').collect::<Vec<_>>()[..] else { unreachable!() };
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
            self.api
                .create(DEFINITIONS, &json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec}))
                .await
                .unwrap();
            self.await_answer(path).await;
        }
    }

    pub fn provider(&self, mut settings: Value) -> Value {
        settings["kubeconfig"] = json!(self.folder.path().join("relayed"));
        json!({"kubevirt": settings})
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.api.list(path, None).await.unwrap()
    }

    /// All that it holds.
    pub async fn account(&self) -> Value {
        let mut all = Vec::new();
        for path in [MACHINES, INSTANCES, DISKS, CLAIMS, SECRETS, SERVICES, PODS] {
            all.extend(
                self.list(path).await.iter().map(|it| json!([path, name_of(it), it["metadata"]["resourceVersion"]])),
            );
        }
        all.into()
    }

    /// The controllers act after a read, so that the first look after a change never shows their work.
    async fn answer(&self, stream: TcpStream) -> Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
        let [method, path, _] = head.splitn(3, ' ').collect::<Vec<_>>()[..] else { return Ok(()) };
        let mut body = vec![0; header("content-length: ").unwrap_or("0").parse()?];
        stream.read_exact(&mut body).await?;
        let mut play = self.play.lock().await;
        if play.drops_checksums && method == "POST" && path.starts_with(DISKS) {
            body = String::from_utf8(body)?.replace("\"checksum\"", "\"unknown\"").into();
        }
        let kind = header("content-type: ").unwrap_or("application/json");
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        let response = self.api.0.send(request.body(body.into())?).await?;
        let (mut status, mut body) = (response.status().as_u16(), response.into_body().collect_bytes().await?.to_vec());
        play.has_news |= method != "GET";
        match play.fault {
            _ if method == "GET" && play.has_news && !play.is_stalled => self.reconcile(&mut play).await?,
            _ if method == "GET" => {}
            Some((1, instead)) => {
                let refusal = json!({"kind": "Status", "status": "Failure", "message": "spoiled", "code": instead});
                (play.fault, status, body) = (None, instead, refusal.to_string().into());
            }
            fault => play.fault = fault.map(|(changes, status)| (changes - 1, status)),
        }
        if status != 0 {
            let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.into_bytes(), body].concat()).await?;
        }
        Ok(())
    }

    async fn reconcile(&self, play: &mut Play) -> Result<()> {
        play.has_news = false;
        let (machines, instances) = (self.list(MACHINES).await, self.list(INSTANCES).await);
        let wanted: Vec<_> = machines.iter().filter(|machine| machine["spec"]["runStrategy"] == "Always").collect();
        for name in instances.iter().map(name_of).filter(|name| !wanted.iter().any(|it| name_of(it) == *name)) {
            self.api.delete(&format!("{PODS}/virt-launcher-{name}")).await?;
            self.api.delete(&format!("{INSTANCES}/{name}")).await?;
        }
        for machine in
            wanted.into_iter().filter(|it| !instances.iter().any(|instance| name_of(instance) == name_of(it)))
        {
            play.pods += 1;
            self.run(machine, &format!("10.128.0.{}", play.pods)).await?;
        }
        let is_pending =
            |it: &&Value| it["spec"]["type"] == "LoadBalancer" && it["status"]["loadBalancer"] == json!({});
        for service in self.list(SERVICES).await.iter().filter(is_pending) {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}});
            self.api.merge(&format!("{SERVICES}/{}/status", name_of(service)), &status).await?;
        }
        Ok(())
    }

    /// Labels go from a DataVolume to its claim, and from a machine's template to its instance and its pod.
    async fn run(&self, machine: &Value, address: &str) -> Result<()> {
        let (name, template) = (name_of(machine), &machine["spec"]["template"]);
        for volume in template["spec"]["volumes"].as_array().unwrap() {
            if let Some(secret) = volume["cloudInitNoCloud"]["secretRef"]["name"].as_str() {
                self.api.text(&format!("{SECRETS}/{secret}")).await?;
                continue;
            }
            let path = format!("{DISKS}/{}", volume["dataVolume"]["name"].as_str().unwrap());
            let disk = self.api.merge(&path, &json!({"status": {"phase": "Succeeded"}})).await?;
            let metadata = json!({"name": name_of(&disk), "labels": disk["metadata"]["labels"]});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": disk["spec"]["storage"]["resources"]});
            skeg_kube::unless(409, self.api.create(CLAIMS, &json!({"metadata": metadata, "spec": spec})).await)?;
        }
        let labels = &template["metadata"]["labels"];
        let pod = json!({"containers": [{"name": "compute", "image": "launcher"}]});
        self.api
            .create(
                PODS,
                &json!({"metadata": {"name": format!("virt-launcher-{name}"), "labels": labels}, "spec": pod}),
            )
            .await?;
        let instance = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": {"name": name, "labels": labels},
            "status": {"phase": "Running", "interfaces": [{"name": "default", "ipAddress": address}]},
        });
        self.api.create(INSTANCES, &instance).await.map(drop)
    }
}
