apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: prod
  namespace: default
  labels: {team: platform}
  annotations: {example.com/owner: Zoë}
spec:
  version: "1.34"
  artifacts:
    source: upstream
    mirror: https://mirror.example.com/kubernetes
    images: [app.tar]
    downloadOnHosts: true
    nodeBinaries: {arm64: bin/skeg-arm64}
  provider:
    ssh:
      user: ops
      port: 2222
      identityFile: keys/id_ed25519
      knownHostsFile: known_hosts
      configFile: ssh_config
      jump: ops@bastion.example.com:22
      sudoPasswordFile: /run/keys/sudo
  controlPlane:
    hosts: [10.0.0.11, 10.0.0.12, 10.0.0.13]
    virtualIP: 10.0.0.100
    endpoint: api.example.com:443
    certificateNames: ["*.api.example.com", 192.0.2.7]
    schedulable: false
    externalEtcd:
      endpoints: ["https://10.0.0.5:2379", "https://[fd00::5]:2379"]
      caFile: etcd/ca.crt
      certFile: etcd/client.crt
      keyFile: etcd/client.key
    labels: {tier: control}
    taints: [{key: example.com/quiet, effect: PreferNoSchedule}]
    kubelet: {config: {maxPods: 50}}
  workers:
    - name: general
      hosts:
        - 10.0.0.21
        - address: gpu-1.example.com
          name: gpu-1
          nodeAddresses: [10.0.0.22, "fd00::22"]
          labels: {gpu: "true"}
          user: root
          port: 22
          identityFile: keys/gpu
          jump: none
          sudoPasswordFile: keys/gpu-sudo
      maxUnavailable: 2
      labels: {node-role.kubernetes.io/worker: ""}
      taints: [{key: dedicated, value: batch, effect: NoSchedule}]
      kubelet: {flags: {v: "3"}}
  network:
    pods: [10.244.0.0/16, "fd01::/48"]
    services: [10.96.0.0/12, "fd02::/112"]
    dnsDomain: prod.internal
    encapsulation: always
    mtu: 1400
  featureGates: {InPlacePodVerticalScaling: true}
  components:
    apiServer:
      flags: {audit-policy-file: /etc/kubernetes/audit.yaml, audit-log-path: "-"}
      featureGates: {WatchList: false}
      env: {GOMAXPROCS: "4"}
      files:
        - path: /etc/kubernetes/audit.yaml
          content: |
            apiVersion: audit.k8s.io/v1
            kind: Policy
            rules: [{level: Metadata}]
        - {path: /etc/kubernetes/oidc-ca.crt, from: oidc-ca.crt}
    controllerManager: {flags: {terminated-pod-gc-threshold: "100"}}
    scheduler: {config: {percentageOfNodesToScore: 50}}
    kubelet: {config: {evictionHard: {memory.available: 200Mi}, memoryThrottlingFactor: 0.8}}
    kubeProxy: {config: {nftables: {minSyncPeriod: 2s}}}
    containerd: {config: {debug: {level: warn}}}
    coredns: {replicas: 3, forward: [10.0.0.2, "[fd00::2]:53"]}
  proxy:
    http: http://proxy.example.com:3128
    https: http://proxy.example.com:3128
    noProxy: [.example.com, 10.0.0.0/8]
  certificates: {lifetime: 90d}
  upgrade: {drainTimeout: 1h30m, trial: true}
  hooks:
    beforeRoll: [{command: [./hooks/announce, start], timeout: 30s}]
    afterRoll: [{command: [logger, done]}]
    beforeDrain: [{command: [./on-node]}]
    beforeReboot: [{command: [sync]}]
    afterReboot: [{command: [sh, -c, "mount -a\nsync"]}]
    afterStart: [{command: [systemctl, start, app]}]
  security:
    podSecurity: {enforce: baseline, warn: restricted, audit: restricted, exemptNamespaces: [storage]}
    oidc: {issuerURL: "https://id.example.com", clientID: kubernetes, caFile: oidc-ca.crt, prefix: "sso:"}
  addons:
    - {name: cert-manager, version: 1.21.1, phase: early}
    - {name: base, manifests: [base], urls: ["https://example.com/base.yaml"], wait: false}
    - {name: overlay, kustomize: overlay, patches: [{kind: Job, name: seed, omit: true}], images: {"a:1": "b:1"}}
    - name: app
      namespace: app
      chart: {repository: "oci://example.com/charts", name: app, version: 1.2.3, apiVersions: [example.com/v1]}
      valuesFiles: [app.yaml]
      values: {replicas: 2}
      secretValues: {auth.password: keys/app}
      patches: [{kind: Deployment, merge: {spec: {replicas: null}}}]
