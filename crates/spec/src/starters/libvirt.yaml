# A cluster on virtual machines of a libvirt host. Look at `skeg plan -f FILE`, then `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    libvirt:
      ## Or a remote host: qemu+ssh://USER@HOST/system
      uri: qemu:///system
      ## The cluster gets a storage pool and a NAT network of its own, unless you name yours.
      # pool: default
      # network: default
  controlPlane:
    ## Three outlive the loss of one.
    replicas: 1
    machine: {cpus: 2, memoryMiB: 4096, image: debian-13}
  workers:
    - name: general
      replicas: 2
      machine:
        cpus: 2
        memoryMiB: 4096
        image: debian-13
        # diskGiB: 80
        # extraDisksGiB: [100]
