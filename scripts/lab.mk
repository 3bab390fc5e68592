# SPDX-License-Identifier: GPL-2.0
#
# The lab's targets; see Documentation/lab.md. ONLY names parts of a suite to run alone.

LAB := $(dir $(lastword $(MAKEFILE_LIST)))lab

.PHONY: demo demo-kvm test test-full bench lint lab-clean

demo demo-kvm lint:
	@$(LAB) $@

test test-full bench:
	@$(LAB) $@ $(foreach name,$(ONLY),'$(subst ','\'',$(name))')

lab-clean:
	@$(LAB) clean
