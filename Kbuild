# SPDX-License-Identifier: GPL-2.0
#
# The Makefile runs this in a directory of links to the sources, and says in CRATE whether the
# kernel's own `kernel` crate is to be used, or the stand-in.

sys := rust/module/sys
compat := rust/module/compat

c-objects := $(sys)/helpers.o $(addprefix rust/module/,sync/event.o regions/event.o calibration/empty.o)

obj-m := pmuclock.o
pmuclock-y := rust/module/pmuclock.o $(c-objects)

CFLAGS_rust/module/sync/event.o := -I$(src)/rust/module/sync
CFLAGS_rust/module/regions/event.o := -I$(src)/rust/module/regions

# Only Rust calls the helpers. Clock reads do, so the function tracer must not see them.
no-prototypes := -Wmissing-prototypes -Wmissing-declarations
CFLAGS_REMOVE_$(sys)/helpers.o := $(CC_FLAGS_FTRACE) $(no-prototypes)

probed := $(obj)/$(compat)/probes_generated.h
ccflags-y := -I$(obj)/$(compat) -I$(src)/$(sys)

generated := $(addprefix $(sys)/,bindings_generated.rs layout_generated.rs)
generated-$(CONFIG_ARM64) := $(sys)/arch/arm64_cpu_offset.rs
generated += $(generated-y)
targets += $(generated) $(sys)/layout.s $(compat)/probes_generated.h

export PMUCLOCK_GENERATED := $(abspath $(obj)/$(sys))
$(obj)/rust/module/pmuclock.o: $(addprefix $(obj)/,$(generated))
$(addprefix $(obj)/,$(c-objects) $(sys)/layout.s $(sys)/bindings_generated.rs): $(probed)

quiet_cmd_probes = PROBE   $@
      cmd_probes = $(src)/$(compat)/run-probes $< $(CC) $(c_flags) $(if $(CONFIG_CC_IS_CLANG),-ferror-limit=0) >$@

$(probed): $(src)/$(compat)/probes.c FORCE
	$(call if_changed,probes)

# libclang gets those of Kbuild's flags that decide what the headers declare; layout.c then holds
# its idea of the structures against the C compiler's.
bindgen_target-$(CONFIG_X86_64) := x86_64-linux-gnu
bindgen_target-$(CONFIG_ARM64) := aarch64-linux-gnu
bindgen_c_flags = --target=$(bindgen_target-y) -w -fno-builtin -D__BINDGEN__ -DMODULE -Wp,-MMD,$(depfile) \
	$(LINUXINCLUDE) $(ccflags-y) -include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -nostdinc -std=% -fms-% -fshort-wchar -funsigned-char,$(c_flags))

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< -o $@ \
	$(shell grep -v '^$(pound)' $(dir $<)bindgen_parameters) -- $(bindgen_c_flags)

$(obj)/$(sys)/bindings_generated.rs: $(src)/$(sys)/helpers.c $(src)/$(sys)/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

quiet_cmd_layout = GEN     $@
      cmd_layout = sed -n 's/^[[:space:]]*\.ascii[[:space:]]*"->\(.*\) [^0-9]\?\([0-9]*\)".*/static_assert!(\1 == \2);/p' $< >$@; test -s $@

$(obj)/$(sys)/layout_generated.rs: $(obj)/$(sys)/layout.s FORCE
	$(call if_changed,layout)

quiet_cmd_asm_text = RSCPP   $@
      cmd_asm_text = $(CPP) $(c_flags) -xc -C -P $< | sed '1,/^\/\/ Cut here.$$/d' >$@; test -s $@

$(obj)/$(sys)/arch/arm64_cpu_offset.rs: $(src)/$(sys)/arch/arm64_cpu_offset.rs.S FORCE
	$(call if_changed_dep,asm_text)

ifeq ($(CRATE),stand-in)
include $(src)/$(compat)/kernel/stand-in.mk
endif
