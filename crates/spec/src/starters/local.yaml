# A cluster on this machine. Make it, and later change it, with `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    local: {}
  controlPlane:
    replicas: 1
    ## Reach a NodePort at 127.0.0.1:8080.
    # ports:
    #   - {hostPort: 8080, nodePort: 30080}
  ## With no workers, pods run on the control plane.
  # workers:
  #   - name: general
  #     replicas: 2
  #     labels: {tier: general}
  #     mounts:
  #       - {hostPath: ./data, nodePath: /data, readOnly: true}
  ## Image archives to put on every node.
  # artifacts:
  #   images: [app.tar]
  ## A second range of the other family makes the cluster dual stack.
  # network:
  #   pods: [10.244.0.0/16]
  #   services: [10.96.0.0/12]
