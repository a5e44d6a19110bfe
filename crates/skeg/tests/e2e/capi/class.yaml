apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: small}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ToyTemplate, name: small}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ToyTemplate
metadata: {name: small}
spec: {region: ${TOY_REGION}}
