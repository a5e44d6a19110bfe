apiVersion: kubekey.kubesphere.io/v1
kind: Inventory
spec:
  vars: {connector: {user: ops, private_key: ~/.ssh/plant}}
  hosts:
    m1: {connector: {host: 198.51.100.1, password: hunter2}, internal_ipv4: 192.0.2.1}
    w1: {connector: {host: 192.0.2.11, port: 2222}}
  groups:
    kube_control_plane: {hosts: [m1]}
    kube_worker: {groups: [racked, kube_worker]}
    racked: {hosts: [w1, w2]}
    etcd: {hosts: [m1]}
---
apiVersion: kubekey.kubesphere.io/v1
kind: Config
spec:
  kubernetes:
    cluster_name: plant
    kube_version: v1.34.3
    control_plane_endpoint: {type: kube-vip, kube_vip: {address: 192.0.2.100}}
    kubelet: {max_pods: 64}
  cni: {type: cilium, cilium_version: 1.19.1, pod_cidr: 10.8.0.0/16}
  image_registry: {auth: {registry: harbor.example.com/k8s, username: robot, password: hunter2}}
  storage_class: {nfs: {enabled: true, server: 192.0.2.5}}
