# A cluster on virtual machines of KubeVirt. Put in your context, look at `skeg plan -f FILE`, then `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    kubevirt:
      ## Of your kubeconfig, for the cluster that runs KubeVirt and CDI.
      context: infrastructure
      namespace: default
      # storageClass: fast
      ## On the pod network a machine that restarts gets another address, and is replaced. On a Multus network it stays.
      # network: nodes
      # addresses: [{subnet: 192.168.50.0/24, first: 192.168.50.10, last: 192.168.50.99}]
  controlPlane:
    replicas: 3
    machine: {cpus: 2, memoryMiB: 4096, image: debian-13}
  workers:
    - name: general
      replicas: 2
      machine: {cpus: 2, memoryMiB: 4096, image: debian-13}
  ## These must not overlap the ranges of the cluster that runs KubeVirt.
  network:
    pods: [10.243.0.0/16]
    services: [10.95.0.0/16]
