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

# make_for ARCH KERNEL ARGUMENT...: run make with that kernel's compilers.
make_for() {
	local arch=$1 release variables=()
	release=$(<"$2/debian")
	[[ $arch == "$NATIVE" ]] ||
		variables=("ARCH=${arch/amd64/x86_64}" "CROSS_COMPILE=$(gnu_arch "$arch")-linux-gnu-")
	need_compilers "$release" "$arch"
	in_release "$release" make -j"$(nproc)" "${variables[@]}" "${@:3}"
}

# make_module ARCH KERNEL OUT [VARIABLE=VALUE...]
make_module() {
	local arch=$1 kernel=$2 out=$3 variables
	shift 3
	mapfile -t variables <"$kernel/variables"
	[[ $(<"$kernel/release") != *-lto ]] || variables+=(ALLOW_LTO=1)
	mkdir -p "$out"
	make_for "$arch" "$kernel" -C /src pmuclock.ko KDIR="$kernel/build" O="$out" \
		CORE_CACHE="$CACHE/rust-core" "${variables[@]}" "$@"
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

# build_tools RELEASE ARCH OUT: build the workspace, a C example on the shared library, and another
# on the static one.
build_tools() {
	local out=$3 target=()
	local cc=(in_release "$1" "$(gnu_arch "$2")-linux-gnu-gcc" -O2 -Wall -Wextra -Werror -s -I/src/rust/lib/include -L"$3")
	[[ $2 == "$NATIVE" ]] || target=(--target "$(gnu_arch "$2")-unknown-linux-gnu")
	need_compilers "$1" "$2"
	in_release "$1" cargo build --release --locked --workspace "${target[@]}"
	"${cc[@]}" -o "$out/pmuclock-example-region-c" /src/examples/region.c -lpmuclock -Wl,-rpath,\$ORIGIN
	"${cc[@]}" -o "$out/pmuclock-example-jit-c" /src/examples/jit.c -static -Wl,--gc-sections -lpmuclock
}

build_test_modules() {
	cp /src/selftests/modules/* "$1"
	make_for "$2" "$3" -C "$3/build" M="$1" modules
}

# test_modules ARCH KERNEL: print a directory with the modules of selftests/modules.
test_modules() {
	cached test-modules "building the tests' modules" build_test_modules "$@" "$(digest /src/selftests/modules/*)"
}

# copy_tools RELEASE ARCH REBUILD DESTINATION: copy the programs there, with a link named perf.
copy_tools() {
	local release=$1 arch=$2 rebuild=$3 bin=$4 out
	local -x CARGO_TARGET_DIR=$CARGO_TARGET_DIR
	[[ $release != bookworm ]] || CARGO_TARGET_DIR+=-bookworm
	out=$CARGO_TARGET_DIR/release
	[[ $arch == "$NATIVE" ]] || out=$CARGO_TARGET_DIR/$(gnu_arch "$arch")-unknown-linux-gnu/release
	((!rebuild)) ||
		logged "building the programs for $arch" "$CARGO_TARGET_DIR-$arch.log" build_tools "$release" "$arch" "$out"
	[[ -d $out ]] || die "no programs have been built for $arch: drop --no-build, or add --no-tools"
	find "$out" -maxdepth 1 -type f -executable -name 'pmuclock*' -exec cp -t "$bin" {} +
	[[ ! -e $out/libpmuclock.so ]] || cp "$out/libpmuclock.so" "$bin/libpmuclock.so.0"
	[[ ! -e $bin/pmuclock ]] || ln -s pmuclock "$bin/perf"
}
