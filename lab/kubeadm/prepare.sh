# shellcheck shell=bash
# The parts of the lab that only the benchmark needs. `lab/prepare` sources this.

# Trixie's Go programs run on bookworm's C library, all but runc.
build_debs() {
  mmdebstrap --quiet --variant=extract --include=containerd,etcd-server,etcd-client,containernetworking-plugins trixie "$1"
  mmdebstrap --quiet --variant=extract --include=runc bookworm "$1/bookworm"
}

# kubeadm-VERSION: a layer with kubeadm's documented installation steps done, and its images at hand.
build_kubeadm() {
  local version=${1#*-} conda=$PWD/$1/conda units=$1/etc/systemd/system tag
  "${lab:?}/prepare" tools busybox bookworm debs
  micromamba create -q -y -p "$conda" -c conda-forge "kubernetes-server=$version" "kubernetes-node=$version"
  mkdir -p "$1"/{usr/local/bin,opt/cni,opt/images,etc/containerd} "$units/multi-user.target.wants"
  cp -L "$conda"/bin/{kubeadm,kubelet} tools/bin/kubectl debs/bookworm/usr/sbin/runc \
    debs/usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcdctl} "$1/usr/local/bin"
  cp -a debs/usr/lib/cni "$1/opt/cni/bin"
  cp "$lab/kubeadm/containerd.toml" "$1/etc/containerd/config.toml"
  cp "$lab"/kubeadm/*.service "$units"
  ln -s ../containerd.service ../kubelet.service "$units/multi-user.target.wants"
  cp busybox/image.tar "$1/opt/images/busybox.tar"
  for tag in $("$conda/bin/kubeadm" config images list --kubernetes-version "$version"); do
    pack_kubeadm_image "$1" "$tag"
  done
  rm -r "$conda"
}

# The images are packed from the same builds that skeg runs.
pack_kubeadm_image() {
  local tag=$2 name=${2##*/} root=$1/image
  name=${name%:*}
  local program=$1/conda/bin/$name archive=$1/opt/images/$name.tar
  case $name in
    pause)
      install -D /bin/busybox "$root/bin/busybox"
      pack_image "$root" "$archive" '"/bin/busybox", "sleep", "inf"' "$tag" "${tag%:*}:3.10.1"
      return
      ;;
    coredns) program=tools/bin/coredns ;;
    etcd) program=debs/usr/bin/etcd tag=${tag%:*}:3.5.16-0 ;;
    kube-proxy)
      copy_with_libraries /usr/sbin/nft "$root"
      install -D -m 644 bookworm/etc/protocols "$root/etc/protocols"
      ;;
  esac
  copy_with_libraries /usr/bin/true "$root"
  install -D "$program" "$root/usr/local/bin/$name"
  pack_image "$root" "$archive" "\"$name\"" "$tag"
}

copy_with_libraries() {
  local path
  for path in "$1" $(chroot bookworm ldd "$1" | grep -o '/[^ ]*'); do
    install -D "bookworm$(chroot bookworm realpath "$path")" "$2$path"
  done
}
