# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
PERF_SHIM ?= 1
PARTS ?= module command library
CARGO ?= cargo
VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)

# With O=DIR, everything that is built goes there and the checkout stays untouched.
top := $(if $(O),$(abspath $(O)),$(CURDIR))
build := $(if $(O),$(top),$(CURDIR)/build)
export CARGO_TARGET_DIR ?= $(build)/cargo

# Kbuild reads O too, and means something else by it.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
unexport O

# Paths reach the recipes through the environment, so that the shell takes them as text.
MODULE := $(top)/pmuclock.ko
PROGRAMS := $(CARGO_TARGET_DIR)/release
export KDIR KSRC CRATE ALLOW_LTO CORE_CACHE DESTDIR PREFIX LIBDIR PERF_SHIM VERSION MODULE PROGRAMS

.PHONY: all has-cargo pmuclock.ko tools install install-selftests uninstall deb clean help

all: has-cargo pmuclock.ko tools

has-cargo:
	@command -v $(CARGO) >/dev/null || \
		{ printf 'pmuclock: cargo is not installed\n  remedy: apt install cargo\n' >&2; exit 1; }

pmuclock.ko:
	+@scripts/build-module "$$KDIR" '$(build)'

tools: has-cargo
	$(CARGO) build --release --locked

install:
	@scripts/install add $(PARTS)

install-selftests:
	@scripts/install add selftests

uninstall:
	@scripts/install remove module command library selftests

deb:
	@scripts/make-deb $(VERSION) '$(build)/deb'

clean:
	rm -rf '$(build)/module' '$(build)/core' '$(build)/cargo' '$(build)/deb' "$$MODULE"

help:
	@echo 'make [KDIR=...]          build the module, the command and the library'
	@echo 'make pmuclock.ko         the module alone; takes KDIR, KSRC, CRATE, RUSTC, ALLOW_LTO, ARCH and CROSS_COMPILE'
	@echo 'make tools               the command, the library and the selftests alone'
	@echo 'make install, uninstall  take DESTDIR, PREFIX, LIBDIR and PARTS; PERF_SHIM=0 leaves out the perf link'
	@echo 'make install-selftests   install the selftests and the benchmarks'
	@echo 'make deb                 build Debian packages, with DKMS, into build/deb'
	@echo 'make clean               remove what was built, except regenerated kernel metadata'
	@echo 'make demo, demo-kvm      show the clocks at work in a VM'
	@echo 'make test, test-full     run the linters, and the tests in VMs'
	@echo 'make bench               run the benchmarks in VMs'
	@echo 'make lint                run the linters'
	@echo "make lab-clean           empty the lab's cache"

-include scripts/lab.mk
