apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata: {name: edge}
spec:
  hosts:
    - role: controller+worker
      noTaints: true
      hostname: Brain
      privateAddress: 192.0.2.11
      ssh: &way
        address: 198.51.100.11
        user: ${LOGIN:-ops}
        keyPath: ~/.ssh/edge
        bastion: {address: gate.example.com, port: 2222, user: hop, keyPath: ~/.ssh/gate}
      environment: {HTTPS_PROXY: "http://proxy.example.com:3128", NO_PROXY: ".lan, 192.0.2.0/24", API_TOKEN: hunter2}
    - role: worker
      ssh: {<<: *way, address: 192.0.2.21, port: $PORT}
      os: $NOT_SET
      installFlags:
        - --labels=disk=ssd
        - --taints
        - dedicated=db:NoSchedule
        - --profile big
        - --kubelet-extra-args="--v=2 --node-ip 192.0.2.121 --root-dir=/data"
    - {role: worker, ssh: {<<: *way, address: 192.0.2.22}}
    - {role: worker, reset: true, ssh: {address: 192.0.2.23}}
    - {role: worker, winRM: {address: 192.0.2.24, password: hunter2}}
  options: {drain: {timeout: 10m, gracePeriod: 1m}}
  k0s:
    version: v1.33.4+k0s.1
    config:
      spec:
        api: {externalAddress: 192.0.2.100, sans: [edge.example.com], extraArgs: {oidc-client-id: k8s}}
        storage: {type: kine, kine: {dataSource: "postgres://k0s:hunter2@db/k0s"}}
        featureGates: [{name: UserNamespacesSupport, enabled: true, components: [kubelet]}]
        workerProfiles: [{name: big, values: {maxPods: 250}}, {name: idle, values: {maxPods: 1}}]
        network:
          provider: calico
          dualStack: {enabled: true, IPv6podCIDR: "fd10::/56", IPv6serviceCIDR: "fd20::/112"}
          kubeProxy: {mode: ipvs, ipvs: {strictARP: true, syncPeriod: 0s}}
          controlPlaneLoadBalancing:
            enabled: true
            keepalived: {vrrpInstances: [{virtualIPs: [192.0.2.100/24], authPass: hunter2}]}
        extensions:
          helm:
            repositories: [{name: site, url: "https://charts.example.com", username: me, password: hunter2}]
            charts:
              - name: shop
                chartname: site/shop
                version: 2.4.1
                order: 2
                values: |
                  replicas: 2
                  existingSecret: shop
                  alert: "{{ $$labels.pod }} is down"
                  database: {password: hunter2, url: "mysql://shop:hunter2@db"}
                  env: [{name: STRIPE_API_KEY, value: hunter2}, {name: MODE, value: "on"}]
                  args: [--admin-password, hunter2]
                  motd: "it is ${SHOP_TOKEN}"
                  script: |
                    set -e
                    run
              - {name: db, chartname: "oci://registry.example.com/charts/db", version: 1.0.0, namespace: data, order: 1}
              - {name: newest, chartname: site/newest}
              - {name: ranged, chartname: site/ranged, version: ^1.2}
