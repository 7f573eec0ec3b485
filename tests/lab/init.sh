#!/busybox sh
# The lab host's first process: lays a writable disk over the shared root, runs /job, and powers off.
set -e
/busybox mkdir -p /bin /proc /dev /host /disk /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
exec </dev/null >/dev/console 2>&1
for module in /*.ko; do
    insmod "$module"
done

mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t ext4 -o noatime,noinit_itable /dev/vda /disk
mkdir /disk/upper /disk/work
mkdir -m 1777 /disk/tmp
mount -t overlay -o noatime,lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work overlay /new

mkdir -p /new/lab /new/usr/lib/modules /dev/pts /dev/shm
mount -o bind /disk /new/lab
mount -o bind "/host$(cat /modules-path)" /new/usr/lib/modules
mount -t tmpfs -o mode=755 tmpfs /new/run
mount -t sysfs sysfs /new/sys
mount -t cgroup2 -o favordynmods cgroup2 /new/sys/fs/cgroup
mount -t devpts -o ptmxmode=666 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
cp /busybox /job /new/lab
ln -s busybox /new/lab/modprobe
echo /lab/modprobe >/proc/sys/kernel/modprobe
mount -o move /dev /new/dev
mount -o move /proc /new/proc

cat >/new/lab/main <<'END'
/lab/modprobe -a kvm_amd tun veth fuse loop nf_tables nft_ct nft_tproxy nft_fib_inet nft_limit
/lab/modprobe -a nft_reject_inet nft_chain_nat nft_masq
/lab/busybox ip link set lo up
echo "The lab host is up, on Linux $(/lab/busybox uname -r)."
/bin/sh /lab/job
echo $? >/dev/ttyS1
/lab/busybox poweroff -f
END

if [ -e /lab.service ]; then
    # Nothing that this machine has enabled may start, and systemd must not take the lab host for a container.
    rm -rf /new/etc/systemd/system /new/etc/fstab /new/.dockerenv /new/var/lib/stockade /new/etc/stockade
    mkdir /new/etc/systemd/system
    cp /lab.service /new/etc/systemd/system
    ln -s /dev/null /new/etc/systemd/system/systemd-tmpfiles-setup.service # It would empty /tmp, file by file.
    tr -d - </new/proc/sys/kernel/random/uuid >/new/etc/machine-id
    exec switch_root /new /lib/systemd/systemd --unit=lab.service --show-status=no
fi
# While it waits for the job, this shell also reaps the daemons and VMMs that outlive their parents.
exec switch_root /new /lab/busybox sh /lab/main
