# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# This machine as a KVM host. Its guests boot a copy of its disk into a shell, on two FIFOs.

KERNEL_ARGUMENTS='root=/dev/vda rw console=ttyS0 init=/bin/sh loglevel=4 panic=-1 tsc=reliable no_timer_check'
KERNEL_ARGUMENTS+=' nowatchdog cryptomgr.notests=1 rcupdate.rcu_cpu_stall_suppress=1'
PORT=/srv/console
mkfifo -m 666 $PORT.{in,out} /srv/login.{in,out}
exec {to}<>$PORT.in {from}<>$PORT.out

# await PATTERN: pass on what the guest prints, up to a line that matches.
await() {
	local line
	while IFS= read -rt 300 line <&"$from"; do
		[[ ${line%$'\r'} =~ $1 ]] && return
		echo "${line%$'\r'}"
	done
	echo "the guest fell silent after: $line"
	pgrep -a qemu-system
	return 1
}

# guest LINES: type each into the guest's shell.
guest() {
	local line
	while IFS= read -r line; do
		echo "guest: $line"
		echo "$line; echo \"status \$?.\"" >&"$to"
		await 'status ([0-9]+)\.$' || return
		((BASH_REMATCH[1] == 0)) || return
	done <<<"$1"
}

await_guest() {
	await 'job control turned off'
	guest 'stty -echo; PS1=; export PATH=/usr/local/bin:/usr/sbin:/usr/bin
		mount -t tracefs tracefs /sys/kernel/tracing && cd /home/user/pmuclock'
}

# side SIDE PAGE TEXT: print the block's lines for the host or the guest.
side() { block "$2" "$3" | sed -n "s/^$1# *//p"; }

the_walk_through_works() {
	local machine="-cpu host -m 1G -nodefaults -display none -no-reboot -daemonize -pidfile /run/qemu.pid"
	machine+=" -serial pipe:$PORT -kernel /vmlinuz -initrd /initrd.img -append '$KERNEL_ARGUMENTS'"
	machine+=" -drive file=/dev/vdb,format=raw,if=virtio,snapshot=on"
	# The guest hands files over on a second disk.
	machine+=" -drive file=$PWD/files.tar,format=raw,if=virtio"
	machine+=" -device virtio-serial-pci -device virtserialport,chardev=login -chardev pipe,id=login,path=/srv/login"
	truncate -s 256M files.tar
	as user 'sudo make install'
	as root "$(side host kvm 'vm-args' | sed "s|\.\.\.|$machine|")"
	await_guest
	guest 'make install && cp scripts/lab.d/manual/app .'
	guest "$(side guest kvm 'vm-args')"
	guest 'perf evlist -v' | has 'clockid: -61'
	guest 'pmuclock status' | has 'kvm_host +synchronised'
	echo local >/sys/kernel/tracing/trace_clock
}

a_guest_records() {
	guest "$(block recording guest.dat)"
	guest 'rm guest.dat'
}

both_sides_are_exported() {
	local recorder
	printf '#!/bin/sh\ntouch begun\nuntil [ -e ended ]; do sleep 1; done\n' >app
	chmod +x app
	as root "$HERE/interrupt $(side host export kvm_pio)" &
	recorder=$!
	until [[ -e begun ]]; do kill -0 "$recorder" && sleep 1; done
	guest "scripts/lab.d/manual/interrupt $(side guest export kvm_pio)" || true
	touch ended
	wait "$recorder"
	guest 'tar -cf /dev/vdb guest.dat && sync'
	tar -xf files.tar
	follow root export 'guest.dat --text' 's/^host# *//; s/$/ >text/'
	has ' host:.* kvm:kvm_pio ' <text
	has ' guest1:.* syscalls:sys_enter_write ' <text
}

# A port of the guest's stands in for ssh.
one_command_records_both() {
	local place
	printf '#!/bin/sh\ncat /srv/login.out &\nexec cat >/srv/login.in\n' >login
	chmod +x login
	for place in guests:vms.dat guests:read.dat walkthroughs:stall.dat; do
		# shellcheck disable=SC2016
		guest '(pmuclock agent <>"$(echo /dev/vport*p1)" >&0 & echo $! >agent.pid)'
		follow root "${place%:*}" "${place#*:}" "s|'ssh root@vm1'|./login --guest-timeout 1800|"
		# shellcheck disable=SC2016
		guest 'kill "$(cat agent.pid)" && sleep 1; kill -9 "$(cat agent.pid)" || true'
		pkill -f 'cat /srv/login.out'
	done
}

stop_guest() {
	kill "$(</run/qemu.pid)"
	until grep -qx 'host.pages: 0' /proc/pmuclock/status; do sleep 1; done
}

a_group_may_open_the_page() {
	stop_guest
	usermod -aG kvm user
	as user 'pmuclock vm-args' 2>&1 | has 'warning: .*chgrp'
	follow root kvm 'chgrp kvm /proc/pmuclock/vm &&'
	as user 'test -r /proc/pmuclock/vm'
	block kvm 'ACTION==' >/etc/udev/rules.d/60-pmuclock-vm.rules
	udevadm control --reload
	rmmod pmuclock
	modprobe pmuclock
	udevadm settle
	as user 'test -r /proc/pmuclock/vm'
}

libvirt_starts_a_guest() {
	cat >domain.xml <<-XML
		<domain type='kvm'>
		  <name>guest</name>
		  <memory unit='GiB'>1</memory>
		  <cpu mode='host-passthrough'/>
		  <features><acpi/></features>
		  <os>
		    <type machine='q35'>hvm</type>
		    <kernel>$(readlink -f /vmlinuz)</kernel>
		    <initrd>$(readlink -f /initrd.img)</initrd>
		    <cmdline>${KERNEL_ARGUMENTS/ rw / ro }</cmdline>
		  </os>
		  <devices>
		    <disk type='block'><source dev='/dev/vdb'/><target dev='vda' bus='virtio'/><readonly/></disk>
		    <serial type='pipe'><source path='$PORT'/></serial>
		  </devices>
		$(pmuclock vm-args --libvirt)
		</domain>
	XML
	systemctl start libvirtd.service
	fails 'Permission denied' virsh create domain.xml
	follow root kvm 'apparmor.d'
	virsh create domain.xml
	await_guest
	guest 'insmod pmuclock.ko && cat /proc/pmuclock/status' | has '^kvm_host.state: synchronised'
	virsh destroy guest
	sed -i '/qemu:/d; s|<devices>|&<controller type="pci" model="pcie-root-port" index="9"/>|' domain.xml
	virsh create domain.xml
	await_guest
	follow root kvm 'vm attach'
	guest 'insmod pmuclock.ko && sleep 8 && cat /proc/pmuclock/status' | has '^kvm_host.state: synchronised'
	virsh destroy guest
}

step the_walk_through_works
step a_guest_records
step both_sides_are_exported
step one_command_records_both
step a_group_may_open_the_page
step libvirt_starts_a_guest
