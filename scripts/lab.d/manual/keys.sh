# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Under Secure Boot, with the packages installed and no key enrolled.

# mokutil asks twice for the password that confirm-keys.exp gives.
PASSWORD="s/^sudo mokutil/printf 'pmuclock\\\\npmuclock\\\\n' | &/"

the_module_is_refused() {
	mokutil --sb-state | has 'SecureBoot enabled'
	fails 'Key was rejected by service' modprobe pmuclock
}

keys_are_imported() {
	follow user install mok.pub "$PASSWORD"
	follow user install 'openssl req' "$PASSWORD"
	follow user install 'sign-file'
	fails 'Key was rejected by service' insmod pmuclock.ko
}

step the_module_is_refused
step keys_are_imported
