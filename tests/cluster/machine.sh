#!/bin/bash
# The first process of a machine's namespaces: machine.sh NAME DIRECTORY [MOUNT SOURCE]...
# DIRECTORY becomes /mnt, with each SOURCE at /mnt/MOUNT. The machine ends when standard input does.
set -eu
name=$1 directory=$2
shift 2

hostname "$name"
ip link set lo up
while (($#)); do
    mkdir "$directory/$1"
    mount --bind "$2" "$directory/$1"
    [[ $1 == shared ]] || mount -o remount,bind,ro "$directory/$1"
    shift 2
done
mount --rbind "$directory" /mnt
mount --bind /mnt/tmp /tmp
for file in hosts passwd resolv.conf; do mount --bind "/mnt/etc/$file" "/etc/$file"; done
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd

echo up
cat # bash waits for it, and so reaps the machine's orphans
exit
