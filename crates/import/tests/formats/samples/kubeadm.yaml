apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: hunter.2hunter2hunter20}]
certificateKey: hunter2
localAPIEndpoint: {advertiseAddress: "2001:db8::11"}
nodeRegistration: {name: first, taints: []}
skipPhases: [addon/kube-proxy, preflight]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: Old_Faithful
kubernetesVersion: stable-1.33
controlPlaneEndpoint: "[2001:db8::100]:6443"
certificateValidityPeriod: 2160h
networking: {podSubnet: "fd10::/56", serviceSubnet: "fd20::/112", dnsDomain: k8s.example}
apiServer:
  certSANs: [api.example.com, "not a name"]
  extraArgs:
    - {name: service-account-issuer, value: "https://old.example.com"}
    - {name: service-account-issuer, value: "https://new.example.com"}
    - {name: feature-gates, value: "APIServingWithRoutine=true"}
  extraEnvs:
    - {name: GOGC, value: "200"}
    - {name: VAULT_TOKEN, value: hunter2}
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
etcd:
  external: {endpoints: ["https://etcd.example.com:2379"], caFile: /pki/ca.crt, certFile: /pki/c.crt, keyFile: /pki/c.key}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
discovery: {bootstrapToken: {token: hunter.2hunter2hunter20}}
nodeRegistration:
  kubeletExtraArgs: {node-ip: "2001:db8::21", node-labels: zone=b, cgroup-driver: systemd}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {cacheTTL: 0s}}
syncFrequency: 0s
kubeReserved: {cpu: 100m}
