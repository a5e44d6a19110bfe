apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels: {release: RELEASE}
spec:
  clusterNetwork: {pods: {cidrBlocks: ${POD_CIDR:=["192.168.0.0/16"]}}}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ToyCluster, name: ${CLUSTER_NAME}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ToyCluster
metadata: {name: ${CLUSTER_NAME}, namespace: elsewhere}
spec: {region: ${TOY_REGION}, controlPlanes: ${CONTROL_PLANE_MACHINE_COUNT}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ToyTemplate
metadata: {name: ${CLUSTER_NAME}-${TOY_SIZE:=small}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-md
  labels: {cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}}
spec:
  replicas: ${WORKER_MACHINE_COUNT}
  template:
    spec:
      version: ${KUBERNETES_VERSION}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ToyTemplate, name: ${CLUSTER_NAME}-${TOY_SIZE:=small}}
---
apiVersion: v1
kind: Secret
metadata: {name: ${CLUSTER_NAME}-login}
stringData: {password: "${TOY_PASSWORD}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: everybodys}
