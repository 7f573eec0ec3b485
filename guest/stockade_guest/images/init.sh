#!/busybox sh
# The guest's first process: joins the image and the scratch disk, then becomes the agent.
# A failure ends it, which panics the kernel and so stops the VMM with the reason on the console.
set -e
/busybox mkdir -p /bin /proc /sys /dev /image /scratch /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs -o nosuid devtmpfs /dev
exec </dev/null >/dev/console 2>&1
mount -t sysfs sysfs /sys

for module in /modules/*.ko; do
    insmod "$module"
done

read -r arguments </proc/cmdline
for argument in $arguments; do
    case $argument in
    stockade.address=*) address=${argument#*=} ;;
    stockade.gateway=*) gateway=${argument#*=} ;;
    stockade.resolver=*) resolver=${argument#*=} ;;
    stockade.self_test) echo stockade-booted && reboot -f ;;
    esac
done

# The VMMs number their drives differently, so each is known by its content.
for device in /dev/vd?; do
    if [ "$(head -c 4 "$device" | tr -d '\0')" = hsqs ]; then
        : "${image:=$device}"
        continue
    fi
    case $(dd if="$device" bs=8 skip=143 count=2 2>/dev/null | tr -d '\0') in
    stockade-scratch) : "${scratch:=$device}" ;;
    stockade-agent) : "${agent:=$device}" ;;
    esac
done
mount -t squashfs -o ro "${image:?no drive holds the image}" /image
mount -t ext4 -o noatime,noinit_itable "${scratch:?no drive is the scratch disk}" /scratch
[ -d /scratch/upper ] || first_boot=yes
# The overlay needs a little room to mount, which is set aside again below, for a boot from a full disk.
rm -rf /scratch/spare
mkdir -p /scratch/upper /scratch/work
chmod 700 /scratch
mount -t overlay -o noatime,lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on \
    overlay /new
{ mkdir /scratch/spare && touch /scratch/spare/inode && fallocate -l 65536 /scratch/spare/blocks; } || true

cd /new
for directory in proc sys dev etc run tmp .stockade; do
    if [ -L $directory ] || [ ! -d $directory ]; then
        rm -f $directory
        mkdir $directory
    fi
done
[ -z "$first_boot" ] || chmod 1777 tmp
mkdir -p .stockade/agent .stockade/scratch
mount -t ext4 -o ro "${agent:?no drive is the agent disk}" .stockade/agent
mount -o bind /scratch .stockade/scratch

# Links in the image are followed inside it. An odd image, or a full disk, boots without what follows.
in_image() { chroot /new /.stockade/agent/busybox "$@"; }
modules=/lib/modules/$(uname -r)
stores="/var/lib/buildkit /var/lib/containerd /var/lib/containers /var/lib/docker /var/lib/rancher"
in_image mkdir -p $modules $stores || true
if target=$(in_image realpath $modules) && mount -t squashfs -o ro,loop /modules.squashfs "/new$target"; then
    echo $modules/modprobe >/proc/sys/kernel/modprobe
fi
# Opening one of these loads its module.
mkdir /dev/net
mknod -m 666 /dev/net/tun c 10 200
mknod -m 666 /dev/fuse c 10 229
# An overlay cannot write to an overlay, so container engines get plain ext4, unless that would hide files.
for store in $(in_image find $stores -maxdepth 0 -type d -empty -exec /.stockade/agent/busybox realpath {} +); do
    { mkdir -p "/scratch/plain$store" && mount -o bind "/scratch/plain$store" "/new$store"; } || true
done

hostname sandbox
# A later boot keeps what the user has made of these, and must work on a disk that is full.
if [ -n "$first_boot" ]; then
    rm -f etc/hostname etc/hosts etc/resolv.conf
    echo sandbox >etc/hostname
    printf '127.0.0.1\tlocalhost\n127.0.1.1\tsandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n' >etc/hosts
    echo "nameserver $resolver" >etc/resolv.conf
    # Only IPv4 leaves the guest, and a program that tries one address of localhost should get 127.0.0.1.
    echo 'precedence ::ffff:0:0/96 100' >>etc/gai.conf || true
fi
ip link set lo up
# The C library hides ::1 from most lookups unless the machine has another IPv6 address.
ip address add fe80::1/64 dev lo || true
if [ -e /sys/class/net/eth0 ]; then
    echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
    ip address add "$address" dev eth0
    ip link set eth0 up
    ip route add default via "$gateway"
fi
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
echo 0 2147483647 >/proc/sys/net/ipv4/ping_group_range

mkdir -p /dev/pts /dev/shm
mount -t devpts -o nosuid,noexec,gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs -o nosuid,nodev,mode=1777 tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -o move /dev dev
mount -o move /sys sys
mount -o move /proc proc

cd /
unset OLDPWD
exec /busybox switch_root /new /.stockade/agent/python -m stockade_guest.agent
