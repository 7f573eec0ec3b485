#!/bin/bash
# node.sh DIRECTORY: the first process of a node, in namespaces of its own, with its cgroups as their root.
# It leaves no part of the disk writable but DIRECTORY, and then runs what DIRECTORY/programs lists.
set -eu
cd "$1"
hierarchies=$(awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/self/mounts)

mount --make-rprivate /
mount --bind "$1" "$1"
cd "$1"
mount -o remount,bind,ro /
for path in /var/lib /var/log; do
    mkdir -p ".$path"
    mount --bind ".$path" "$path"
done
mount -t tmpfs -o mode=755,nodev,noexec tmpfs /run

umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
while read -r path type options; do
    mkdir -p "$path"
    mount -t "$type" -o "$options" cgroup "$path"
done <<<"$hierarchies"

# The kubelet insists on these, which are the whole machine's. It is shown files that say what it wants.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    shown=$(mktemp -p /run)
    echo "${setting#*=}" >"$shown"
    mount --bind "$shown" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

mkdir tmp
export TMPDIR=$1/tmp
while read -r -a command; do
    # As a service manager would: each of these ends if one that it needs is not there yet.
    while :; do "${command[@]}" || sleep 2; done >>"${command[0]}.log" 2>&1 </dev/null &
done <programs
exec catatonit -P
