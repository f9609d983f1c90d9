#!/usr/bin/env bash
# Joins the cgroups that the arguments name, and runs containerd, the kubelet and kube-proxy in new
# namespaces. runtime.rs starts it in the node's network, in the folder that holds their settings.
set -euo pipefail

if [ $$ != 1 ]; then
  for cgroup in "$@"; do echo $$ >"$cgroup/cgroup.procs"; done
  exec unshare --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
    --propagation private bash "$0"
fi

# The node's files stay out of the machine's folders.
mount -t tmpfs tmpfs /run
for folder in var/lib var/log; do
  mkdir -p "$folder"
  mount --bind "$folder" "/$folder"
done

# These mounts show the node's cgroups as the roots of their hierarchies.
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  [ -n "$controllers" ] || continue
  folder=/sys/fs/cgroup/${controllers#name=}
  mkdir "$folder"
  mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
done </proc/self/cgroup

# /proc/sys is read-only, except for net/, which belongs to the node's network namespace.
echo "$NODE_NAME" >/proc/sys/kernel/hostname
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
echo 1 >/proc/sys/net/ipv4/ip_forward

# The kubelet would set these values for the whole machine, so it reads private copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/${name##*/}"
  mount --bind "/run/${name##*/}" "/proc/sys/$name"
done

# The kubelet needs shared mounts. They form new peer groups, so none reaches the machine.
mount --make-rshared /

containerd --config containerd.toml &
until [ -S containerd.sock ]; do sleep 0.1; done
for image in images/*.tar; do
  ctr --address containerd.sock --namespace k8s.io images import "$image"
done
kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS" &
kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr "$POD_RANGE" \
  --conntrack-max-per-core 0 --oom-score-adj 0 &

# The node ends as soon as one of the three does. Until then, this shell reaps orphaned processes.
wait -n
