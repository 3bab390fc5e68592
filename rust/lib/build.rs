// SPDX-License-Identifier: GPL-2.0 OR MIT

fn main() {
    // `rustc-link-arg-cdylib` would give the name to every library that depends on this crate.
    println!("cargo::rustc-link-arg=-Wl,-soname,libpmuclock.so.0");
    println!("cargo::rerun-if-changed=build.rs");
}
