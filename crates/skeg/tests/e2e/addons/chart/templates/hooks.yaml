apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: "lab.test/busybox:1", args: ["true"]}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: never
  annotations: {helm.sh/hook: "test,pre-delete"}
