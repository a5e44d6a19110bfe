cluster: lab
workers: 1
workers: 2
version: 1.40
image: ubuntu2404
api_ip: 192.0.2.253
sslip: true
dualstack: true
pool: fast
nets: [{name: front, mac: "52:54:00:00:00:01"}, storage]
disks: [{size: 50}, 200]
worker_memory: 8192
sdn: cilium
kube_proxy: false
multus: false
apps: [argocd, falco]
feature_gates: [UserNamespacesSupport]
docker_user: me
docker_password: hunter2
keys: [ssh-ed25519 AAAAC3Nz me@desk, ~/.ssh/other.pub]
