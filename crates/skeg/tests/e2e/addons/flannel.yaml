# Stands in for flannel, whose images cannot be pulled: it gives one node's pods a network from `net-conf.json`.
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-system}
data:
  net-conf.json: '{"Network": "10.244.0.0/16"}'
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds, namespace: kube-system}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: flannel
          image: flannel.example.com/flannel:1
          args:
            - sh
            - -ec
            - |
              range=$(sed -n 's/.*"Network": "\(.*\)".*/\1/p' /config/net-conf.json)
              cat >/cni/new <<END
              {"cniVersion": "1.0.0", "name": "flannel", "plugins": [{"type": "ptp",
               "ipam": {"type": "host-local", "subnet": "$range", "routes": [{"dst": "0.0.0.0/0"}]}}]}
              END
              mv /cni/new /cni/10-flannel.conflist
              exec sleep 3600
          volumeMounts: [{name: config, mountPath: /config}, {name: cni, mountPath: /cni}]
      volumes:
        - {name: config, configMap: {name: kube-flannel-cfg}}
        - {name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
