#!/bin/sh
# Usage, as root: build_guest.sh FOLDER
# Builds a Debian guest that stands in for an AMI: disk.img, vmlinuz and initrd.img.
set -eu
out=$1 root=$1/root
mkdir -p "$out"
debootstrap --variant=minbase --include="linux-image-cloud-amd64,systemd-sysv,dbus,libpam-systemd,\
udev,cloud-init,python3-cffi-backend,openssh-server,sudo,python3-venv,iproute2,\
docker.io,docker-registry,apparmor" bookworm "$root"

# Docker starts when it is first used, so that it does not slow the tests that do without it.
systemctl --root "$root" disable docker.service containerd.service docker-registry.service

# The folder that the tests of containers import as an image.
image=$root/srv/image
debootstrap --variant=minbase --include=python3-pip,python-is-python3 bookworm "$image"
rm -r "$image"/usr/share/doc/* "$image"/usr/share/locale/* "$image"/usr/share/man/* \
  "$image"/var/cache/apt/archives/*.deb "$image"/var/lib/apt/lists/* \
  "$image"/usr/lib/python3*/EXTERNALLY-MANAGED

# NoCloud alone, so that cloud-init never looks for a metadata service.
cat >"$root/etc/cloud/cloud.cfg.d/99-test.cfg" <<CONFIG
datasource_list: [NoCloud]
network: {config: disabled}
locale: false
system_info:
  default_user:
    name: ubuntu
    shell: /bin/bash
    sudo: ["ALL=(ALL) NOPASSWD:ALL"]
CONFIG
echo AWS_EC2_METADATA_DISABLED=true >"$root/etc/environment"

# qemu's fixed address for its guest, with no route out.
cat >"$root/etc/systemd/network/10-guest.network" <<CONFIG
[Match]
Type=ether
[Network]
Address=10.0.2.15/24
LinkLocalAddressing=no
CONFIG
systemctl --root "$root" enable systemd-networkd
: >"$root/etc/resolv.conf"
echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"

cp -L "$root/vmlinuz" "$root/initrd.img" "$out"
mkfs.ext4 -q -d "$root" "$out/disk.img" 5G
