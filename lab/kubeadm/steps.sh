# shellcheck shell=bash
# What the two kubeadm timings share.

on() { quietly "${lab:?}/host" "$1" run sh -ec "$2"; }

# The packaged CoreDNS is 1.8, which predates the `disable` lines that kubeadm writes.
suit_coredns() {
  kubectl -n kube-system get configmap coredns -o yaml | sed /disable/d | quietly kubectl replace -f -
}
