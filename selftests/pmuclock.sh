#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Runs the suite on the module and the command that are installed beside this script.

here=$(dirname "$(readlink -f "$0")")
PATH=$here:$PATH PMUCLOCK_KO=$here/pmuclock.ko exec pmuclock-selftest "$@"
