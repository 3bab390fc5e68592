# SPDX-License-Identifier: GPL-2.0
#
# rustc's flags for code that runs in this kernel. Kbuild has turned the configuration into flags
# for C, and each that bears on the ABI or on a mitigation gets its counterpart here. One that has
# none stops the build. As in the kernel's own Rust, there is no stack protector, and registers are
# not zeroed on return.

# $(call c-has,PATTERN...,RESULT)
c-has = $(if $(filter $(1),$(KBUILD_CFLAGS)),$(2))
# $(call c-value,OPTION): what follows the last OPTION=.
c-value = $(patsubst $(1)=%,%,$(lastword $(filter $(1)=%,$(KBUILD_CFLAGS))))

rustc-options := $(shell RUSTC_BOOTSTRAP=1 $(RUSTC) -Zhelp | sed -n 's/^ *-Z *\([a-z0-9-]*\)=.*/\1/p')
# $(call rustc-has,UNSTABLE-OPTION,RESULT,OTHERWISE)
rustc-has = $(if $(filter $(1),$(rustc-options)),$(2),$(3))

abi-flags := --sysroot=/dev/null -Zunstable-options -Cpanic=abort -Copt-level=2 -Ccodegen-units=1 \
	-Crelocation-model=static -Csymbol-mangling-version=v0 -Cforce-unwind-tables=n \
	-Zfunction-sections=n -Zplt=yes
abi-flags += $(call c-has,-fno-omit-frame-pointer,-Cforce-frame-pointers=y)
abi-flags += $(call c-has,-fno-jump-tables,$(call rustc-has,no-jump-tables,-Zno-jump-tables,-Cjump-tables=n))

# These only choose among instructions that any code may use, or concern C's own instrumentation.
handled := -mno-% -march=% -mtune=% -mfentry -mnop-mcount -mrecord-mcount -mstack-protector-guard% -mllvm

ifdef CONFIG_X86_64
# The target already has the kernel's code model, no red zone and no floating point. Only a
# target's own file can give it these features of LLVM with every rustc.
target-features := $(call c-has,-mindirect-branch=thunk-extern -mretpoline-external-thunk, \
	+retpoline-external-thunk +retpoline-indirect-branches +retpoline-indirect-calls)
target-features += $(call c-has,-mharden-sls=all,+harden-sls-ijmp +harden-sls-ret)
target-file := $(stand-in)/target.json
abi-flags += --target=$(abspath $(obj)/$(target-file))
abi-flags += $(call c-has,-mindirect-branch-cs-prefix,$(call rustc-has,indirect-branch-cs-prefix, \
	-Zindirect-branch-cs-prefix,-Zllvm_module_flag=indirect_branch_cs_prefix:u32:1:override))
abi-flags += $(call c-has,-mfunction-return=thunk-extern,-Zfunction-return=thunk-extern)
abi-flags += $(call c-has,-fcf-protection=branch,-Zcf-protection=branch)
abi-flags += $(addprefix -Zpatchable-function-entry=,$(call c-value,-fpatchable-function-entry))
handled += -m64 -mcmodel=kernel -mskip-rax-setup -mpreferred-stack-boundary=3 -mstack-alignment=8 \
	-maccumulate-outgoing-args -mindirect-branch=thunk-extern -mindirect-branch-register \
	-mretpoline-external-thunk -mindirect-branch-cs-prefix -mfunction-return=thunk-extern \
	-mharden-sls=all -fcf-protection=branch -fcf-protection=none
else
abi-flags += --target=aarch64-unknown-none-softfloat
branch-protection := $(filter pac-ret leaf bti,$(subst +, ,$(call c-value,-mbranch-protection))) \
	$(call c-has,-msign-return-address=non-leaf,pac-ret)
abi-flags += $(addprefix -Zbranch-protection=,$(subst $(space),$(comma),$(strip $(branch-protection))))
abi-flags += $(call c-has,-ffixed-x18,-Zfixed-x18)
abi-flags += $(call c-has,-fsanitize=shadow-call-stack,-Zsanitizer=shadow-call-stack)
handled += -mabi=lp64 -mlittle-endian -mgeneral-regs-only -msign-return-address=non-leaf \
	$(addprefix -mbranch-protection=,none bti pac-ret pac-ret+bti pac-ret+leaf pac-ret+leaf+bti) \
	-ffixed-x18 -fsanitize=shadow-call-stack
endif

unhandled := $(filter-out $(handled),$(filter -m% -ffixed-% -fcf-protection% -fsanitize=%,$(KBUILD_CFLAGS)))
# These change how functions are called or structures laid out, or must see all of the code.
unhandled += $(foreach option,CFI CFI_CLANG RANDSTRUCT KMSAN DYNAMIC_SCS CPU_BIG_ENDIAN, \
	$(if $(CONFIG_$(option)),CONFIG_$(option)))

ifneq ($(strip $(unhandled)),)
$(error pmuclock: this kernel was built with $(strip $(unhandled)), which Rust code cannot follow \
	without the kernel's own support. The remedy: use a kernel without that, or one of 7.2 or later \
	with CONFIG_RUST and name its source in KSRC)
endif
