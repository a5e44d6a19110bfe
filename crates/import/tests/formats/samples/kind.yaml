kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: shop.dev
featureGates: {InPlacePodVerticalScaling: true, TTLAfterFinished: true}
runtimeConfig: {api/alpha: false}
networking:
  apiServerAddress: 192.0.2.7
  apiServerPort: 16443
  podSubnet: 10.100.0.1/16
  kubeProxyMode: ipvs
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."docker.io"]
      endpoint = ["https://cache.example.com/v2/hub/", "https://me:hunter2@other.example.com"]
    [plugins."io.containerd.grpc.v1.cri".registry.configs."cache.example.com"]
      auth = {username = "robot$dev", password = "hunter2"}
      tls = {ca_file = "/etc/site/ca.pem", insecure_skip_verify = true}
    [plugins."io.containerd.grpc.v1.cri".containerd]
      snapshotter = "native"
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        audit-policy-file: /policy/audit.yaml
        etcd-servers: https://192.0.2.9:2379
      extraVolumes:
        - {name: policy, hostPath: /etc/site, mountPath: /policy}
    ---
    kind: KubeletConfiguration
    maxPods: 0x40
    serializeImagePulls: no
  - |
    kind: JoinConfiguration
    nodeRegistration:
      kubeletExtraArgs: [{name: v, value: "3"}]
kubeadmConfigPatchesJSON6902:
  - group: kubeadm.k8s.io
    version: v1beta4
    kind: ClusterConfiguration
    patch: |
      - {op: add, path: /scheduler/extraArgs/-, value: {name: v, value: "2"}}
      - {op: remove, path: /apiServer/certSANs/0}
nodes:
  - image: kindest/node:v1.33.4@sha256:0000
    extraMounts:
      - {hostPath: ./site, containerPath: /etc//site/, readOnly: true, propagation: Bidirectional}
  - &plain {role: worker, labels: {tier: 1}}
  - *plain
  - <<: *plain
    extraPortMappings:
      - {containerPort: 30053, hostPort: 5353, protocol: udp, listenAddress: 0.0.0.0}
      - {containerPort: 30080}
  - role: worker
    image: kindest/node:v1.32.3
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          taints: [{key: gpu, value: "yes", effect: NoSchedule}]
          kubeletExtraArgs: {node-labels: "gpu=a100,spare"}
      - |
        kind: InitConfiguration
        nodeRegistration: {name: never-read}
