# SPDX-License-Identifier: GPL-2.0

sys := rust/module/sys

obj-m := pmuclock.o
pmuclock-y := rust/module/pmuclock.o $(sys)/helpers.o $(sys)/sync_event.o

CFLAGS_$(sys)/sync_event.o := -I$(src)/$(sys)

# Clock reads call the helpers, so the function tracer must not see them.
CFLAGS_REMOVE_$(sys)/helpers.o := $(CC_FLAGS_FTRACE)

generated := $(addprefix $(sys)/,bindings_generated.rs layout_generated.rs)
generated-$(CONFIG_ARM64) := $(sys)/arch/arm64_cpu_offset.rs
generated += $(generated-y)
targets += $(generated) $(sys)/layout.s

export PMUCLOCK_GENERATED := $(abspath $(obj)/$(sys))
$(obj)/rust/module/pmuclock.o: $(addprefix $(obj)/,$(generated))

# libclang gets those of Kbuild's flags that decide what the headers declare; layout.c then holds
# its idea of the structures against the C compiler's.
bindgen_target-$(CONFIG_X86_64) := x86_64-linux-gnu
bindgen_target-$(CONFIG_ARM64) := aarch64-linux-gnu
bindgen_c_flags = --target=$(bindgen_target-y) -w -fno-builtin -D__BINDGEN__ -Wp,-MMD,$(depfile) \
	$(LINUXINCLUDE) -include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -nostdinc -std=% -fms-% -fshort-wchar -funsigned-char,$(c_flags))

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = mkdir -p $(dir $@); $(BINDGEN) $< -o $@ \
	$(shell grep -v '^\#' $(src)/$(sys)/bindgen_parameters) -- $(bindgen_c_flags)

$(obj)/$(sys)/bindings_generated.rs: $(src)/$(sys)/helpers.h $(src)/$(sys)/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

quiet_cmd_layout = GEN     $@
      cmd_layout = sed -n 's/^[[:space:]]*\.ascii[[:space:]]*"->\(.*\) [^0-9]\?\([0-9]*\)".*/static_assert!(\1 == \2);/p' $< >$@; test -s $@

$(obj)/$(sys)/layout_generated.rs: $(obj)/$(sys)/layout.s FORCE
	$(call if_changed,layout)
