#!/bin/bash
# A guest's first process. Runs each line of /jobs, a label and a command, and
# frames its output with lines that guest.sh reads.

export PATH=/bin TERM=dumb TEST_TMPDIR=/tmp BATON_TEST_EMULATED=1
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu +cpuset +pids >/sys/fs/cgroup/cgroup.subtree_control
# The kernel patches its scheduler as the first quota is set and the last is
# dropped. QEMU 7.2 can then run stale code on a busy CPU, and the guest panics.
mkdir /sys/fs/cgroup/quota
echo 100000 >/sys/fs/cgroup/quota/cpu.max
ln -s /proc/self/fd /dev/fd
ip link set lo up
ulimit -n 65536
stty -onlcr

echo "=== booted Linux $(uname -rm) with $(nproc) CPUs"
cd /baton || exit
while read -r label command; do
  start=$SECONDS
  echo "=== begin $label"
  timeout -s KILL 900 bash -c "$command" </dev/null
  printf '\n=== end %s with status %d after %d s\n' "$label" $? $((SECONDS - start))
done </jobs || exit
echo "=== finished"

stty onlcr # Waits until the output has been sent.
reboot -f
