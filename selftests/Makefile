# SPDX-License-Identifier: GPL-2.0
#
# The suite as a kselftest collection. Build pmuclock first. KSRC is a kernel's source.

KSELFTEST := $(KSRC)/tools/testing/selftests
PROGRAMS ?= ../build/cargo/release
MODULE ?= ../pmuclock.ko

TEST_PROGS := pmuclock.sh
TEST_FILES := $(MODULE) $(addprefix $(PROGRAMS)/,pmuclock pmuclock-selftest pmuclock-bench)

ifeq ($(wildcard $(KSELFTEST)/lib.mk),)
$(error set KSRC to the directory of a kernel's source)
endif
include $(KSELFTEST)/lib.mk

# What the kernel's own `make kselftest-install` does for a collection in its tree.
.PHONY: kselftest-install
kselftest-install:
	$(if $(INSTALL_PATH),,$(error set INSTALL_PATH to the directory to install into))
	$(MAKE) install INSTALL_PATH='$(INSTALL_PATH)/pmuclock'
	cp -r $(KSELFTEST)/kselftest $(KSELFTEST)/run_kselftest.sh '$(INSTALL_PATH)'
	$(MAKE) -s emit_tests COLLECTION=pmuclock >'$(INSTALL_PATH)/kselftest-list.txt'
