#!/busybox sh
# The guest's first process. It builds a root in memory around the host's /usr, which it can only
# read, and hands over to systemd.
set -eu
/busybox mkdir -p /bin /proc /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

# pivot_root, which every run calls, does not work on the initial file system.
mount -t tmpfs -o mode=755 root /new
cd /new
mv /guest/* /guest/.usr .
mkdir -p dev proc sys run tmp var/tmp home mnt root usr .usr/host .usr/work
chmod 1777 tmp var/tmp
for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 usr .usr/host
mount -t overlay -o lowerdir=.usr/host,upperdir=.usr/own,workdir=.usr/work usr usr
umount -l .usr/host

printf 'root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n' > etc/passwd
printf 'messagebus:x:100:100::/:/bin/false\ndeveloper:x:1001:1001::/home/developer:/bin/sh\n' >> etc/passwd
printf 'root:x:0:\ntty:x:5:\nmessagebus:x:100:\nagent:x:1000:\ndeveloper:x:1001:\n' > etc/group
echo '127.0.0.1 localhost' > etc/hosts
echo 'nameserver 127.0.0.1' > etc/resolv.conf
echo guest > etc/hostname
ln -s ../usr/lib/os-release etc/os-release

# None of the host's units or generators: only the journal, what a user session needs, ours, and the tests.
units=etc/systemd/system
for target in sysinit basic shutdown network network-online; do echo '[Unit]' > $units/$target.target; done
for unit in systemd-journald.service systemd-journald.socket dbus.service dbus.socket user@.service; do
    cp usr/lib/systemd/system/$unit $units
done
# With no logind, these two stand in for its PAM module and its runtime folder.
printf '[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%%i\n' >> $units/user@.service
cat > $units/user-runtime-dir@.service <<END
[Service]
Type=oneshot
ExecStart=install -d -m 700 -o %i /run/user/%i
END
cat > $units/tests.service <<END
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
[Service]
ExecStart=/bin/sh /tests/run
ExecStopPost=/bin/busybox poweroff -f
StandardOutput=file:/dev/ttyS1
TasksMax=infinity
CPUWeight=100
END
export SYSTEMD_UNIT_PATH=/$units SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none
exec switch_root /new /lib/systemd/systemd --unit=tests.service
