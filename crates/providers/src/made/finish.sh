# shellcheck shell=sh
# Waits for cloud-init, installs nft if NEEDS_NFT, and then
# replaces the host key that was in the user data with PRIVATE and PUBLIC.
set -eu
if command -v cloud-init >/dev/null; then
  # Status 2 stands for warnings.
  report=$(cloud-init status --wait --long 2>&1) || [ $? = 2 ] || { printf '%s\n' "$report" >&2 && exit 1; }
fi
if "$NEEDS_NFT" && ! command -v nft >/dev/null; then
  if command -v dnf >/dev/null; then
    dnf install -qy nftables
  else
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy -o DPkg::Lock::Timeout=300 nftables
  fi
fi
key=/etc/ssh/ssh_host_ed25519_key
rm -f "$key.pub"
# A copy has the mode and the SELinux label that sshd wants.
cp -a "$key" "$key.new"
printf %s "$PRIVATE" >"$key.new"
sync "$key.new"
mv "$key.new" "$key"
printf '%s\n' "$PUBLIC" >"$key.pub"
sync /etc/ssh
systemctl reload sshd 2>/dev/null || systemctl reload ssh
