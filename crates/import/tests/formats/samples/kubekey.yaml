apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: plant}
spec:
  hosts:
    - {name: m1, address: 198.51.100.1, internalAddress: 192.0.2.1, user: ops, password: hunter2}
    - {name: w1, internalAddress: 192.0.2.11, user: ops, port: "2222", labels: {rack: 7}}
    - {name: w2, address: 192.0.2.12, user: ops, privateKey: "-----BEGIN PRIVATE KEY-----\nhunter2"}
    - {name: store, address: 192.0.2.30}
  roleGroups:
    control-plane: [m1]
    worker: [m1, "w[1:2]"]
    etcd: [store]
  controlPlaneEndpoint: {internalLoadbalancer: kube-vip, domain: api.plant.example, address: 192.0.2.100, port: 6443}
  kubernetes:
    version: v1.32.3
    maxPods: 200
    audit: {enabled: true}
    apiserverArgs: [event-ttl=2h, oidc-client-secret=hunter2]
    kubeletArgs: [--node-labels=site=a, --v=1]
    kubeletConfiguration: {cpuManagerPolicy: static}
  network: {plugin: kubeovn, multusCNI: {enabled: true}}
  dns: {coredns: {upstreamDNSServers: [192.0.2.53]}}
  registry:
    registryMirrors: ["https://mirror.example.com"]
    insecureRegistries: ["192.0.2.30:5000"]
  addons:
    - name: nfs-client
      namespace: storage
      sources:
        chart: {name: nfs, repo: "https://charts.example.com", version: 4.0.1, values: [nfs.port=2049, nfs.password=hunter2, "a={b,c}"]}
        yaml: {path: [./class.yaml, "https://example.com/more.yaml"]}
