# Each entry is an add-on as the cluster file has them, and may bring `objects` of its own.
#
# `{version}` is the version in use, and `sha256` pins the downloads of the version given here, in their order.
# A text that starts with `$` stands for a value of the user's (`$values.`) or a setting of the cluster.

argo-cd:
  version: 10.1.1
  sha256: [a677dfa6ca7e9f9a71fe9bf54ea86a9011d5c7db8e137c5171e78c4493af20e5]
  namespace: argocd
  chart:
    url: https://github.com/argoproj/argo-helm/releases/download/argo-cd-{version}/argo-cd-{version}.tgz
  values: {fullnameOverride: argocd}

cert-manager:
  version: 1.21.1
  namespace: cert-manager
  chart: {repository: "oci://quay.io/jetstack/charts", name: cert-manager, version: "v{version}"}
  values: {crds: {enabled: true}}

dex:
  version: 0.24.0
  sha256: [24d486ac2182b919483a9840339997443793ce637e3f10d37ab3284eaa229d33]
  namespace: dex
  chart:
    url: https://github.com/dexidp/helm-charts/releases/download/dex-{version}/dex-{version}.tgz
  values:
    config:
      issuer: $oidc.issuerURL
      storage: {type: kubernetes, config: {inCluster: true}}
      enablePasswordDB: true
      staticClients: [{id: $oidc.clientID, name: Kubernetes, public: true}]

flux:
  version: 2.9.4
  urls: ["https://github.com/fluxcd/flux2/releases/download/v{version}/install.yaml"]

metallb:
  version: 0.16.1
  sha256: [bf25feebb7582ca7df845efd52ffbc2960d6cbf4cfc972f47fded9f788b67f0b]
  urls: ["https://raw.githubusercontent.com/metallb/metallb/v{version}/config/manifests/metallb-native.yaml"]
  objects:
    - apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: {name: default, namespace: metallb-system}
      spec: {addresses: $values.addresses}
    - apiVersion: metallb.io/v1beta1
      kind: L2Advertisement
      metadata: {name: default, namespace: metallb-system}
      spec: {ipAddressPools: [default]}

metrics-server:
  version: 3.13.1
  sha256: [084e6edb680cf4e2acc30bd496568c53fdf663cbacf6e17876b25785c35b7a13]
  namespace: kube-system
  chart:
    url: https://github.com/kubernetes-sigs/metrics-server/releases/download/metrics-server-helm-chart-{version}/metrics-server-{version}.tgz

multus:
  version: 4.3.0
  sha256: [290c502f3923864392f0bd7dd5f03e23262565853100c0ebfd7b35cc79ec565a]
  urls: ["https://raw.githubusercontent.com/k8snetworkplumbingwg/multus-cni/v{version}/deployments/multus-daemonset.yml"]
  # Even a release's manifest names the moving tag.
  images:
    ghcr.io/k8snetworkplumbingwg/multus-cni:snapshot: ghcr.io/k8snetworkplumbingwg/multus-cni:v{version}
  phase: early

nfs:
  version: 4.13.4
  sha256: [815ac441a2dd0e48c82fa92d043e96caac4dd8ac422fbba91ed76892ed32da54]
  namespace: kube-system
  chart:
    url: https://raw.githubusercontent.com/kubernetes-csi/csi-driver-nfs/v{version}/charts/v{version}/csi-driver-nfs-{version}.tgz
  values:
    storageClass:
      create: true
      name: nfs
      parameters: {server: $values.server, share: $values.share}

registry:
  version: 3.0.0
  sha256: [4279fca80994602f2b43edad632afed3608d88232d3f53fd86137647bb842304]
  namespace: registry
  chart:
    url: https://raw.githubusercontent.com/twuni/docker-registry.helm/gh-pages/docker-registry-{version}.tgz
  values:
    fullnameOverride: registry
    persistence: {enabled: true}
    updateStrategy: {type: Recreate}

traefik:
  version: 41.3.0
  namespace: traefik
  chart: {repository: "oci://ghcr.io/traefik/helm", name: traefik, version: "{version}"}

# The clouds' own. skeg gives Nodes their IDs, addresses and labels, and routes pods, so of a controller manager only
# the part for load balancers runs.

aws-cloud-controller:
  version: 0.0.11
  sha256: [3da2227e83bce236b8278903fb87ad0bc33c5d4da8e5dd521b974ec0c740886f]
  namespace: kube-system
  chart:
    url: https://github.com/kubernetes/cloud-provider-aws/releases/download/helm-chart-aws-cloud-controller-manager-{version}/aws-cloud-controller-manager-{version}.tgz
  values:
    image: {tag: $minorTag}
    args: [--v=2, --cloud-provider=aws, --controllers=service-lb-controller, --configure-cloud-routes=false]
    # Pods cannot reach the instance's role.
    hostNetworking: true

aws-ebs-csi:
  version: 2.64.0
  sha256: [af082a48b9117b948777cb585b753b58b397a4b1c929f809e14661b84bb911bb]
  namespace: kube-system
  chart:
    url: https://github.com/kubernetes-sigs/aws-ebs-csi-driver/releases/download/helm-chart-aws-ebs-csi-driver-{version}/aws-ebs-csi-driver-{version}.tgz
  values:
    controller:
      region: $provider.aws.region
      replicaCount: 1
      updateStrategy: {type: Recreate, rollingUpdate: null}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
    node: {metadataSources: kubernetes}
    storageClasses: [{name: ebs, allowVolumeExpansion: true, parameters: {type: gp3, encrypted: "true"}}]
  patches:
    - {kind: Deployment, name: ebs-csi-controller, merge: {spec: {template: {spec: {hostNetwork: true}}}}}

hetzner-cloud-controller:
  version: 1.35.0
  sha256: [22ed0126b392e1100a942dbe5fb47cd8057b43138d9974c308760ad58f2eac24]
  namespace: kube-system
  chart:
    url: https://github.com/hetznercloud/hcloud-cloud-controller-manager/releases/download/v{version}/hcloud-cloud-controller-manager-{version}.tgz
  values:
    args: {controllers: service-lb-controller}
    env:
      HCLOUD_NETWORK: {value: $provider.hetzner.network}
      HCLOUD_NETWORK_ROUTES_ENABLED: {value: "false"}
      HCLOUD_LOAD_BALANCERS_LOCATION: {value: $provider.hetzner.location}
      # The firewall closes the node ports of public addresses.
      HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: {value: "true"}
      HCLOUD_LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS: {value: "true"}
  objects:
    - {apiVersion: v1, kind: Secret, metadata: {name: hcloud}, stringData: {token: $values.token}}

hetzner-csi:
  version: 2.22.1
  sha256: [b9a9d4667886f9454007acd63cf405d3db3d674eeb93f05d59451439884775a4]
  namespace: kube-system
  chart:
    url: https://github.com/hetznercloud/csi-driver/releases/download/v{version}/hcloud-csi-{version}.tgz
  values:
    controller: {hcloudToken: {value: $values.token}}
    storageClasses: [{name: hcloud-volumes, defaultStorageClass: false, reclaimPolicy: Delete}]

# The network plug-ins.

calico:
  version: 3.32.1
  sha256:
    - f18e073794207d372606bc3ea6f8fd73972f86d6828f4ba666dfe0d4aa8ab07f
    - 4fb598a7fce1ad1f8bbfb9004f5efcdb835082e92e06323cb7b8ce60260ed891
  urls:
    - https://raw.githubusercontent.com/projectcalico/calico/v{version}/manifests/tigera-operator.yaml
    - https://raw.githubusercontent.com/projectcalico/calico/v{version}/manifests/custom-resources.yaml

cilium:
  version: 1.19.6
  sha256: [21c43cf53841f9ab0375047d95aa4c64051ea52bbd2c679416e6408f5f1c9179]
  namespace: kube-system
  chart:
    url: https://helm.cilium.io/cilium-{version}.tgz
  # Nothing would renew the certificates that the chart makes for Hubble.
  values: {hubble: {enabled: false}}

flannel:
  version: 0.28.9
  sha256: [e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0]
  urls: ["https://raw.githubusercontent.com/flannel-io/flannel/v{version}/Documentation/kube-flannel.yml"]
