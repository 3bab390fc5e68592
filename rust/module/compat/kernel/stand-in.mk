# SPDX-License-Identifier: GPL-2.0
#
# Compiling the module's Rust against the stand-in, with no help from Kbuild's rules for Rust.
# Link-time optimisation leaves one ordinary object, with what the module uses of core and alloc.
# It goes by way of an archive, because newer compilers optimise across crates only as they link.

stand-in := rust/module/compat/kernel
include $(src)/$(stand-in)/flags.mk

pmuclock-y += $(stand-in)/helpers.o
CFLAGS_REMOVE_$(stand-in)/helpers.o := $(no-prototypes)
$(addprefix $(obj)/$(stand-in)/,helpers.o bindings_generated.rs): $(probed)

CORE_CACHE ?= $(abspath $(obj))/core
libraries := $(obj)/$(stand-in)/libraries
targets += $(target-file) $(addprefix $(stand-in)/,bindings_generated.rs cfg libkernel.rlib)

# The stand-in has no KUnit.
quiet_cmd_stand_in_cfg = GEN     $@
      cmd_stand_in_cfg = grep -v CONFIG_KUNIT $(objtree)/include/generated/rustc_cfg >$@

$(obj)/$(stand-in)/cfg: FORCE
	$(call if_changed,stand_in_cfg)

quiet_cmd_stand_in_target = GEN     $@
      cmd_stand_in_target = $(RUSTC) -Zunstable-options --print target-spec-json --target x86_64-unknown-none | \
	sed '/"features":/s/",$$/$(subst $(space),,$(addprefix $(comma),$(target-features)))&/' >$@; \
	grep -q '"features":.*$(lastword $(target-features))",' $@

$(obj)/$(stand-in)/target.json: FORCE
	$(call if_changed,stand_in_target)

quiet_cmd_stand_in_core = RUSTC   core
      cmd_stand_in_core = $(src)/$(stand-in)/build-core $(CORE_CACHE) $(libraries) $(RUSTC) $(abi-flags)

$(libraries)/liballoc.rlib: $(addprefix $(obj)/,$(target-file)) FORCE
	$(call cmd,stand_in_core)

$(obj)/$(stand-in)/bindings_generated.rs: $(addprefix $(src)/$(stand-in)/,helpers.c bindgen_parameters) FORCE
	$(call if_changed_dep,bindgen)

rust-sources = $(shell find $(1) -name '*.rs' ! -name '*_generated.rs')
stand-in-rustc = $(RUSTC_OR_CLIPPY) $(abi-flags) --edition=2021 -L $(libraries) \
	-Coverflow-checks=$(if $(CONFIG_RUST_OVERFLOW_CHECKS),y,n) -Astable_features -Aunused_features \
	-Dunsafe_op_in_unsafe_fn -Wmissing_docs -Wunreachable_pub -Wclippy::undocumented_unsafe_blocks \
	-Aclippy::precedence $(KRUSTFLAGS)

quiet_cmd_stand_in = $(RUSTC_OR_CLIPPY_QUIET)   $@
      cmd_stand_in = PMUCLOCK_KERNEL_BINDINGS=$(abspath $(obj)/$(stand-in)/bindings_generated.rs) \
	$(stand-in-rustc) --crate-name kernel --crate-type rlib -Clinker-plugin-lto -o $@ $<

$(obj)/$(stand-in)/libkernel.rlib: $(src)/$(stand-in)/lib.rs $(call rust-sources,$(src)/$(stand-in)) \
		$(obj)/$(stand-in)/bindings_generated.rs $(libraries)/liballoc.rlib FORCE
	$(call if_changed,stand_in)

quiet_cmd_stand_in_module = $(RUSTC_OR_CLIPPY_QUIET) [M]  $@
      cmd_stand_in_module = $(stand-in-rustc) @$(obj)/$(stand-in)/cfg -Zcrate-attr=no_std \
	-Zcrate-attr='feature(asm_goto,used_with_arg)' --extern kernel=$(obj)/$(stand-in)/libkernel.rlib \
	--crate-type staticlib -Clto -o $@.a $<; \
	$(AR) p $@.a $$($(AR) t $@.a | grep '^pmuclock\.') >$@ $(cmd_objtool)

$(obj)/rust/module/pmuclock.o: $(src)/rust/module/pmuclock.rs $(call rust-sources,$(src)/rust) \
		$(addprefix $(obj)/$(stand-in)/,cfg libkernel.rlib) FORCE
	$(call if_changed,stand_in_module)
