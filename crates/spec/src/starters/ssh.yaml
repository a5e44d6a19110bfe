# A cluster on existing hosts. Put in their addresses, look at `skeg plan -f FILE`, then `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    ## Whatever is left out comes from your OpenSSH configuration. The user is root or may use sudo.
    ssh:
      user: root
      # identityFile: ~/.ssh/id_ed25519
      # jump: bastion.example.com
  controlPlane:
    ## Three hosts outlive the loss of one.
    hosts: [192.0.2.11, 192.0.2.12, 192.0.2.13]
    ## A free address on their link, at which the API stays reachable.
    # virtualIP: 192.0.2.100
  workers:
    - name: general
      hosts:
        - 192.0.2.21
        - {address: 192.0.2.22, labels: {disk: ssd}}
  ## These must not overlap any network that the hosts use.
  # network:
  #   pods: [10.244.0.0/16]
  #   services: [10.96.0.0/12]
