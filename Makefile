# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
PERF_SHIM ?= 1
CARGO ?= cargo

# With O=DIR, everything that is built goes there and the checkout stays untouched.
top := $(if $(O),$(abspath $(O)),$(CURDIR))
build := $(if $(O),$(top),$(CURDIR)/build)
export CARGO_TARGET_DIR ?= $(build)/cargo

# Kbuild reads O and PREFIX too, and means something else by them.
MAKEOVERRIDES := $(filter-out O=% PREFIX=%,$(MAKEOVERRIDES))
unexport O
kbuild = $(MAKE) -C '$(abspath $(KDIR))' M='$(CURDIR)' MO='$(build)/module'

.PHONY: all pmuclock.ko tools install clean help

all: pmuclock.ko tools

pmuclock.ko:
	@mkdir -p '$(build)/module'
	+$(kbuild) modules
	cp '$(build)/module/pmuclock.ko' '$(top)/pmuclock.ko'

tools:
	$(CARGO) build --release --locked

install:
	KDIR='$(KDIR)' DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' PERF_SHIM='$(PERF_SHIM)' \
		scripts/install '$(top)/pmuclock.ko' '$(CARGO_TARGET_DIR)/release'

clean:
	rm -rf '$(build)/module' '$(build)/cargo' '$(top)/pmuclock.ko'

help:
	@echo 'make [KDIR=...]        build the module and the tools'
	@echo 'make pmuclock.ko       the module alone; takes KDIR, ARCH and CROSS_COMPILE'
	@echo 'make install           install what was built; takes DESTDIR, PREFIX and PERF_SHIM=0'
	@echo 'make clean             remove what was built'
	@echo 'make demo              show the clock at work in a VM'
	@echo 'make test, test-full   run the linters and the tests, in VMs'
	@echo 'make bench             run the benchmarks, in VMs'
	@echo 'make lint              run the linters'
	@echo 'make lab-clean         remove the cache of roots, kernels and QEMU'

-include scripts/lab.mk
