#!/usr/bin/env bash
# Boots Debian 13 in QEMU, with its own kernel, systemd and Docker and with no
# network device, and runs vm-checks.sh there on a package.
#
#   vm.sh PACKAGE.deb
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../dev/lib.sh"

package=${1:?usage: vm.sh PACKAGE.deb}
readonly cache=.dev/vm verdict="All checks passed."

# bootstrap TARGET OPTION... makes a Debian 13 with none of this machine's names.
bootstrap() {
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	as_root mmdebstrap --quiet --variant=minbase --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--dpkgopt='path-exclude=/usr/share/locale/*' --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
		"${@:2}" trixie "$1"
}

make_machine() {
	say "Making a Debian 13 machine in $cache, as root."
	local root=$work/root
	bootstrap "$root" --include=linux-image-amd64,systemd-sysv,udev,dbus,kmod,apparmor,docker.io,docker-cli,curl,procps
	as_root install -m 644 "$root/vmlinuz" "$root/initrd.img" "$cache"
	bootstrap - --format=tar --include=curl,git,nodejs,procps,strace >"$cache/sandbox.tar"
	truncate -s 6G "$work/disk"
	as_root mkfs.ext4 -q -d "$root" "$work/disk"
	mv "$work/disk" "$cache/disk"
}

[ "$(uname -sm)" = "Linux x86_64" ] || die "This test needs Linux on amd64."
{ have qemu-system-x86_64 && have mmdebstrap && have mkfs.ext4; } ||
	install_packages "The package is tested in a virtual machine" qemu-system-x86 e2fsprogs "${bootstrap_packages[@]}"

mkdir -p "$cache"
work=$(mktemp -d "$PWD/$cache/work.XXXXXX")
clean_up() {
	[ ! -e "$work/root" ] || as_root rm -rf --one-file-system "$work/root"
	rm -rf --one-file-system "$work"
}
trap clean_up EXIT
[ -e "$cache/disk" ] || make_machine

mkdir "$work/payload"
cp "$package" "$work/payload/carrel.deb"
cp "$cache/sandbox.tar" "$(dirname "$0")/vm-checks.sh" "$work/payload"
truncate -s 2G "$work/payload.img"
mkfs.ext4 -q -d "$work/payload" "$work/payload.img"

# The kernel's messages go to the first serial port, and the checks' to the second.
boot="root=/dev/vda rw console=ttyS0 panic=-1 systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600"
boot+=" systemd.mount-extra=/dev/vdb:/mnt:ext4:ro systemd.wants=multi-user.target systemd.run=/mnt/vm-checks.sh"
boot+=" systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force"
say "Booting it. Its console goes to $cache/console.log."
timeout --foreground 40m qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 3G -nodefaults -nic none -display none -no-reboot -snapshot \
	-kernel "$cache/vmlinuz" -initrd "$cache/initrd.img" -append "$boot" \
	-drive "file=$cache/disk,format=raw,if=virtio" -drive "file=$work/payload.img,format=raw,if=virtio" -device virtio-rng-pci \
	-serial "file:$cache/console.log" -serial stdio </dev/null | tee "$work/output"
grep -qF "$verdict" "$work/output" || die "The checks failed, or did not run to their end."
