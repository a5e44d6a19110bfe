//! A real kubeadm cluster in the lab, as somebody might have kept it for a while.

use serde_json::json;

use crate::lab::{BUSYBOX, Command, Host, Hosts, Lab, eventually, script};

pub const NODE_PORT: u16 = 30080;
/// Any 32 bytes, in base64.
pub const ENCRYPTION_KEY: &str = "bWFya2VyLWtleS1tYXJrZXIta2V5LW1hcmtlci1rZXk=";
pub const TOKEN: &str = "marker-token-of-the-robot";

pub fn hosts(count: usize) -> Hosts {
    Hosts::count(count).image("kubeadm-1.33.4:bookworm")
}

/// The user's kubeconfig is then kubeadm's `admin.conf`, and stays at that context.
pub fn create(lab: &Lab, control_planes: usize, workers: usize) {
    Command::new(script("kubeadm/create")).words(&format!("{control_planes} {workers} 1.33.4")).ok();
    lab.kubectl("delete pods --selector lab=usable --force --wait=false").quiet().ok();
}

/// Lays the kubelet's unit out as the official packages do, with its command in a drop-in, and adds a flag.
pub fn edit_kubelet(host: &Host, flag: &str) {
    let script = format!(
        r#"cd /etc/systemd/system; drop_ins=/usr/lib/systemd/system/kubelet.service.d; mkdir -p $drop_ins
        {{ echo '[Service]'; echo ExecStart=; sed -n 's/^ExecStart=.*/& {flag}/p' kubelet.service; }} >$drop_ins/10-kubeadm.conf
        mv kubelet.service $drop_ins/..; ln -sf /usr/lib/systemd/system/kubelet.service multi-user.target.wants
        systemctl daemon-reload; systemctl restart kubelet"#
    );
    host.sh(&script).ok();
}

/// Gives every API server encryption, a file of tokens from a folder that it mounts elsewhere, and one more flag.
pub fn edit_api_servers(lab: &Lab, hosts: &[Host]) {
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [
            {"aescbc": {"keys": [{"name": "theirs", "secret": ENCRYPTION_KEY}]}}, {"identity": {}},
        ]}],
    });
    let script = format!(
        r#"mkdir /srv/api; cat >/srv/api/encryption.yaml; echo '{TOKEN},robot,1' >/srv/api/tokens.csv
        sed -e '/^    - kube-apiserver$/a\    - --encryption-provider-config=/api/encryption.yaml' \
          -e '/^    - kube-apiserver$/a\    - --token-auth-file=/api/tokens.csv' \
          -e '/^    - kube-apiserver$/a\    - --service-node-port-range=20000-32767' \
          -e '/^    volumeMounts:/a\    - {{name: api, mountPath: /api}}' \
          -e '/^  volumes:/a\  - {{name: api, hostPath: {{path: /srv/api}}}}' \
          /etc/kubernetes/manifests/kube-apiserver.yaml >/etc/kubernetes/edited
        mv /etc/kubernetes/edited /etc/kubernetes/manifests/kube-apiserver.yaml"#
    );
    hosts.iter().for_each(|host| _ = host.sh(&script).stdin(encryption.to_string()).ok());
    for host in hosts {
        let server = format!("--server=https://{}:6443", host.address);
        eventually("the edited API server", || {
            knows_the_robot(lab, &server) && lab.kubectl("get --raw /readyz").arg(&server).succeeds()
        });
    }
}

pub fn knows_the_robot(lab: &Lab, server: &str) -> bool {
    let words = format!("auth whoami --kubeconfig=/dev/null --insecure-skip-tls-verify --token={TOKEN} {server}");
    lab.kubectl(&words).prints("robot")
}

/// Web servers behind a NodePort. Their probe is slow, so a kubelet that starts leaves them unprobed for seconds.
pub fn deploy_web(lab: &Lab, replicas: usize) -> Vec<String> {
    let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let container = json!({
        "name": "web", "image": BUSYBOX,
        "command": ["sh", "-c", "httpd -p 8080 -h /; trap 'sleep 3; exit' TERM; sleep 3600 & wait"],
        "readinessProbe": {"exec": {"command": ["sleep", "2"]}, "periodSeconds": 3, "timeoutSeconds": 20},
    });
    let tolerations = json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]);
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "tolerations": tolerations}});
    let objects = json!([
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
         "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
         "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels}}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata,
         "spec": {"type": "NodePort", "selector": labels, "ports": [{"port": 8080, "nodePort": NODE_PORT}]}},
    ]);
    lab.kubectl("apply -f -").stdin(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).ok();
    lab.kubectl("rollout status deployment/web --timeout=120s").ok();
    let targets: Vec<_> = lab.hosts().iter().map(|host| format!("{}:{NODE_PORT}", host.address)).collect();
    for target in &targets {
        let patience = std::time::Duration::from_secs(1);
        eventually("the NodePort", || std::net::TcpStream::connect_timeout(&target.parse().unwrap(), patience).is_ok());
    }
    targets
}
