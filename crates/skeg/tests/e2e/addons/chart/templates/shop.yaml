apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData:
  password: {{ randAlphaNum 16 | quote }}
  token: {{ .Values.token | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: shop
          image: lab.test/busybox:1
          args: [sleep, "3600"]
          env: [{name: GREETING, value: {{ .Values.greeting | quote }}}]
          resources: {requests: {cpu: 0.01, memory: 1024Ki}}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: first}
{{- if .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: orders}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- end }}
