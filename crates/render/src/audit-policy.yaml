apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: "", resources: [events]}
      - {group: events.k8s.io, resources: [events]}
  # Whoever reads a Secret is recorded, the cluster's own components too.
  - level: Metadata
    resources: [{group: "", resources: [secrets]}]
  - level: None
    verbs: [get, list, watch]
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: None
    verbs: [get, list, watch]
    userGroups: [system:nodes, skeg:kube-proxies, skeg:agents, skeg:control-plane-agents]
  # Bodies may hold secrets.
  - level: Metadata
