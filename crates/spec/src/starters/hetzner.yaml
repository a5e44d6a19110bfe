# A cluster in Hetzner Cloud. Set HCLOUD_TOKEN, look at `skeg plan -f FILE`, then `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    hetzner:
      ## Tried in order when a server type is sold out.
      locations: [fsn1, nbg1, hel1]
      ## A context of `hcloud`, in place of HCLOUD_TOKEN.
      # context: production
      ## Who may reach SSH.
      # allowFrom: [192.0.2.0/24]
  controlPlane:
    ## Three outlive the loss of one.
    replicas: 3
    machine: {type: cx23}
  workers:
    - name: general
      replicas: 2
      machine: {type: cx33, fallbackTypes: [cpx32]}
      # upgradeBy: replacement
  ## Load balancers for Services, and volumes. The file holds a token of the project.
  # addons:
  #   - {name: hetzner-cloud-controller, secretValues: {token: hcloud-token}}
  #   - {name: hetzner-csi, secretValues: {token: hcloud-token}}
