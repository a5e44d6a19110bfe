# Every agent reads what its routes, folders and packet filter follow, and writes only events and signing requests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skeg:agent
rules:
  - apiGroups: [""]
    resources: [nodes, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skeg:agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skeg:agent"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "skeg:agents"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "skeg:control-plane-agents"}
---
# Only control planes make and delete volumes: whoever makes one can have any folder of any node mounted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skeg:control-plane-agent
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skeg:control-plane-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skeg:control-plane-agent"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "skeg:control-plane-agents"}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: skeg.dev/local
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
