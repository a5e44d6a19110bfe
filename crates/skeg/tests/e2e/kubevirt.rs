//! A real cluster on KubeVirt's objects. A script plays its controllers, and the lab's hosts are the machines.

use serde_json::json;

use crate::lab::{self, Command, Hosts, script};

/// The control plane is host 1, and worker N is host N + 1.
const CONTROLLERS: &str = r#"
host=$1 outer=$2
k() { "$0" --kubeconfig "$outer" "$@"; }
while sleep 0.2; do
  for service in $(k get services -l skeg.dev/cluster-id -o name); do
    k patch $service --subresource status -p '{"status": {"loadBalancer": {"ingress": [{"ip": "10.77.0.11"}]}}}' || true
  done
  for name in $(k get virtualmachines -o jsonpath='{.items[*].metadata.name}'); do
    [ ! -e $name.booted ] || continue
    [[ $name = *general* ]] && number=$((${name##*-} + 1)) || number=1
    k get secrets -l skeg.dev/machine=$name -o jsonpath='{.items[0].data.userdata}' | base64 -d | $host $number seed
    k create -f - <<END
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {name: $name, labels: $(k get virtualmachine $name -o jsonpath='{.spec.template.metadata.labels}')}
status: {phase: Running, interfaces: [{name: default, ipAddress: 10.77.0.$((10 + number))}]}
END
    touch $name.booted
  done
done >/dev/null
"#;

/// It is given `port-forward --stdio=true vmi/NAME 22`, and then flags that `kubectl` has too.
const VIRTCTL: &str = r#"#!/bin/bash
[ "$1" = port-forward ] || exit 0
exec busybox nc "$("$KUBECTL" get virtualmachineinstance "${3#vmi/}" "${@:5}" -o jsonpath='{..ipAddress}')" "$4"
"#;

#[test]
#[ignore = "runs two clusters"]
fn a_cluster_is_reached_through_virtctl_and_replaces_a_machine_that_has_moved() {
    lab::run(Hosts::count(3).image("cloud"), |lab| {
        let outer = lab.local_cluster("outer", 1, 0);
        outer.apply().ok();
        for (group, version, kind) in [
            ("kubevirt.io", "v1", "VirtualMachine"),
            ("kubevirt.io", "v1", "VirtualMachineInstance"),
            ("cdi.kubevirt.io", "v1beta1", "DataVolume"),
        ] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
            let definition = json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
            });
            outer.kubectl("create -f -").stdin(definition.to_string()).ok();
        }
        outer.kubectl("wait --for condition=Established crd --all").ok();
        let kubectl = lab.prepared("tools/bin/kubectl");
        let config = lab.write("it's 100% outer", std::fs::read(outer.kubeconfig()).unwrap());
        let playing =
            Command::new("bash").arg("-c").arg(CONTROLLERS).arg(&kubectl).arg(script("host")).arg(&config).spawn();
        lab.write("virtctl", VIRTCTL);
        lab.sh("mkdir bin; install virtctl bin").ok();
        let path = format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap());
        let equipped = |command: Command| command.env("PATH", &path).env("KUBECTL", &kubectl);

        let mut inner = lab.local_cluster("inner", 1, 1);
        inner.set("provider", json!({"kubevirt": {"kubeconfig": config}}));
        inner.set("network", json!({"pods": ["10.243.0.0/16"], "services": ["10.95.0.0/16"]}));
        for pool in ["controlPlane", "workers.0"] {
            inner.set(&format!("{pool}.machine"), json!({"image": "docker://lab.test/os"}));
        }
        assert!(inner.apply().exits(1).stderr.contains("cannot run `virtctl`"));
        equipped(inner.apply()).ok();
        inner.usable(2);
        assert_eq!(equipped(lab.skeg("ssh inner inner-general-1 -- hostname")).ok(), "inner-general-1");
        assert!(!lab.skeg("ssh inner inner-general-1 -- hostname").succeeds());
        assert!(equipped(lab.skeg("stop inner")).output().stderr.contains("cannot be stopped"));

        lab.host(2).power_off();
        let moved = json!({"status": {"interfaces": [{"name": "default", "ipAddress": "10.77.0.99"}]}});
        outer.kubectl("patch virtualmachineinstance inner-general-1 --type merge -p").arg(moved.to_string()).ok();
        equipped(inner.apply()).ok();
        let names = "-o jsonpath={.items[*].metadata.name}";
        for listing in [inner.kubectl("get nodes"), outer.kubectl("get virtualmachines")] {
            assert_eq!(listing.words(names).ok(), "inner-control-plane-1 inner-general-2");
        }

        equipped(lab.skeg("delete inner --yes")).ok();
        playing.kill();
        let kinds = "virtualmachines,virtualmachineinstances,datavolumes,secrets,services";
        assert_eq!(outer.kubectl(&format!("get {kinds} {names}")).ok(), "kubernetes");
    });
}
