metadata: {name: own}
spec:
  version: "1.33"
  provider:
    eks: {region: eu-west-1, crossplane: {kubeconfig: management.conf, timeout: 2m}}
  workers:
    - {name: general, replicas: 2}
---
metadata: {name: given}
spec:
  version: "1.34"
  provider:
    eks:
      crossplane: {kubeconfig: management.conf, timeout: 2m, providerConfig: prod}
      region: eu-west-1
      roleARN: arn:aws:iam::111122223333:role/eks
      nodeRoleARN: arn:aws:iam::111122223333:role/nodes
      subnets: {private: [subnet-1, subnet-2], public: [subnet-3]}
  workers:
    - name: batch
      replicas: 2
      machine: {type: large, diskGiB: 80, spot: true}
      labels: {tier: batch}
      taints: [{key: batch, value: only, effect: NoSchedule}, {key: slow, effect: PreferNoSchedule}]
---
metadata: {name: azure}
spec:
  version: 1.34.1
  provider:
    aks: {location: westeurope, crossplane: {kubeconfig: management.conf, timeout: 2m}}
  workers:
    - {name: system, replicas: 3, machine: {diskGiB: 64}, labels: {tier: system}}
    - {name: batch, machine: {type: large, spot: true}, taints: [{key: batch, value: only, effect: NoExecute}]}
---
metadata: {name: google}
spec:
  version: "1.34"
  provider:
    gke:
      crossplane: {kubeconfig: management.conf, timeout: 2m}
      project: acme
      location: europe-west1
      zones: [europe-west1-b, europe-west1-c]
      serviceAccount: nodes@acme.iam.gserviceaccount.com
  workers:
    - name: batch
      replicas: 4
      machine: {type: large, diskGiB: 80, spot: true}
      labels: {tier: batch}
      taints: [{key: batch, effect: NoSchedule}]
