apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: SHORT-webhooks
  annotations: {cert-manager.io/inject-ca-from: SHORT-system/SHORT-serving}
webhooks:
  - name: nothing.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {name: SHORT-webhooks, namespace: SHORT-system}}
---
apiVersion: v1
kind: Namespace
metadata: {name: SHORT-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: SHORT-manager, namespace: SHORT-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: SHORT-RELEASE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: SHORT-manager, namespace: SHORT-system}]
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: SHORT-serving, namespace: SHORT-system}
spec: {dnsNames: [SHORT-webhooks.SHORT-system.svc]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: SHORT-manager, namespace: SHORT-system}
spec:
  replicas: ${MANAGERS:=1}
  selector: {matchLabels: {app: SHORT-RELEASE}}
  template:
    metadata: {labels: {app: SHORT-RELEASE}}
    spec:
      serviceAccountName: SHORT-manager
      terminationGracePeriodSeconds: 1
      containers:
        - name: manager
          image: IMAGE
          command: [sleep, "100000"]
