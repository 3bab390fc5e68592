# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds of the checkout, for either architecture. Architectures go by Debian's names.

export CARGO_HOME=$CACHE/cargo CARGO_TARGET_DIR=$BUILD/target
if [[ $NATIVE == amd64 ]]; then
	export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
else
	export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc
fi

gnu_arch() { if [[ $1 == amd64 ]]; then echo x86_64; else echo aarch64; fi; }

# make_module ARCH KERNEL OUT [VARIABLE=VALUE...]
make_module() {
	local arch=$1 kernel=$2 out=$3 cross=()
	shift 3
	[[ $arch == "$NATIVE" ]] ||
		cross=("ARCH=${arch/amd64/x86_64}" "CROSS_COMPILE=$(gnu_arch "$arch")-linux-gnu-")
	mkdir -p "$out"
	make -C /src -j"$(nproc)" pmuclock.ko KDIR="$kernel/build" O="$out" "${cross[@]}" "$@"
}

# copy_module ARCH KERNEL REBUILD DESTINATION
copy_module() {
	local arch=$1 kernel=$2 rebuild=$3 out=$BUILD/module-${2##*/}
	((!rebuild)) ||
		logged "building pmuclock.ko for $(<"$kernel/release")" "$out.log" make_module "$arch" "$kernel" "$out"
	[[ -e $out/pmuclock.ko ]] ||
		die "no module has been built for this kernel: drop --no-build, or add --no-module"
	cp "$out/pmuclock.ko" "$4"
}

# build_c_examples ARCH OUT: one with the shared libpmuclock, and one with the static.
build_c_examples() {
	local out=$2 cc=("$(gnu_arch "$1")-linux-gnu-gcc" -O2 -Wall -Wextra -Werror -s -I/src/rust/lib/include -L"$2")
	"${cc[@]}" -o "$out/pmuclock-example-region-c" /src/examples/region.c -lpmuclock -Wl,-rpath,\$ORIGIN
	"${cc[@]}" -o "$out/pmuclock-example-jit-c" /src/examples/jit.c -static -Wl,--gc-sections -lpmuclock
}

build_stand_in() { make -C "$2/build" M=/src/selftests/stand-in MO="$1" modules; }

# stand_in KERNEL: print a directory with kvm_intel.ko.
stand_in() {
	cached stand-in "building the stand-in for kvm_intel" build_stand_in "$1" "$(digest /src/selftests/stand-in/*)"
}

# copy_tools ARCH REBUILD DESTINATION: the workspace's programs, and the perf link.
copy_tools() {
	local arch=$1 rebuild=$2 bin=$3 out=$CARGO_TARGET_DIR/release target=()
	if [[ $arch != "$NATIVE" ]]; then
		target=(--target "$(gnu_arch "$arch")-unknown-linux-gnu")
		out=$CARGO_TARGET_DIR/${target[1]}/release
	fi
	((!rebuild)) || logged "building the programs for $arch" "$BUILD/tools-$arch.log" \
		cargo build --release --locked --workspace "${target[@]}"
	((!rebuild)) ||
		logged "building the C examples for $arch" "$BUILD/examples-$arch.log" build_c_examples "$arch" "$out"
	[[ -d $out ]] || die "no programs have been built for $arch: drop --no-build, or add --no-tools"
	find "$out" -maxdepth 1 -type f -executable -name 'pmuclock*' -exec cp -t "$bin" {} +
	[[ ! -e $out/libpmuclock.so ]] || cp "$out/libpmuclock.so" "$bin/libpmuclock.so.0"
	[[ ! -e $bin/pmuclock ]] || ln -s pmuclock "$bin/perf"
}
