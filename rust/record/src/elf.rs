// SPDX-License-Identifier: GPL-2.0

//! Finds the functions of a program or a library by name, and where their code lies in its file.

use anyhow::{bail, ensure, Context, Result};
use object::{elf, Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolFlags, SymbolKind};
use std::{collections::BTreeMap, fs::File};

/// A uprobe replaces the return address of a call, in order to see it return. These functions
/// are not entered by a call, return twice or read that address. Underscores may come before a name.
const UNSAFE: [&str; 13] = [
    "restore_rt",
    "setjmp",
    "sigsetjmp",
    "getcontext",
    "swapcontext",
    "start_context",
    "mcount",
    "fentry__",
    "dlopen",
    "dlsym",
    "dlvsym",
    "cxa_throw",
    "cxa_rethrow",
];
const UNSAFE_PREFIXES: [&str; 2] = ["_dl_runtime_", "_Unwind_"];

/// A symbol's name as its programmer wrote it, and the same without C++'s parameters.
fn demangle(symbol: &str) -> [String; 2] {
    // An old Rust symbol is a valid C++ one too, so Rust comes first.
    let rust = rustc_demangle::try_demangle(symbol).map(|name| format!("{name:#}"));
    let is_cpp = |_: &_| symbol.starts_with("_Z");
    let cpp = cpp_demangle::Symbol::new(symbol).ok().filter(is_cpp);
    let options = cpp_demangle::DemangleOptions::new();
    [options, options.no_params().no_return_type()].map(|options| {
        let name = rust
            .clone()
            .ok()
            .or_else(|| cpp.as_ref()?.demangle(&options).ok());
        name.unwrap_or_else(|| symbol.into())
    })
}

/// Why a uprobe on this symbol would give wrong results or harm the program, if it would.
fn objection<A, B>(flags: SymbolFlags<A, B>, name: &str) -> Option<&'static str> {
    let is_unsafe = name == "_start"
        || UNSAFE.contains(&name.trim_start_matches('_'))
        || UNSAFE_PREFIXES.iter().any(|start| name.starts_with(start))
        || name.split('.').skip(1).any(|part| part == "cold");
    match flags {
        SymbolFlags::Elf { st_info, .. } if st_info & 0xf == elf::STT_GNU_IFUNC => {
            Some("only chooses among versions for different CPUs: name one of those")
        }
        _ => is_unsafe
            .then_some("does not return in the usual way, so a uprobe could crash the program"),
    }
}

/// The file in which a distribution keeps the symbols that it has stripped from `program`.
fn debug_file<'a>(program: &impl Object<'a>) -> Option<File> {
    let (first, rest) = program.build_id().ok()??.split_first()?;
    let rest = String::from_iter(rest.iter().map(|byte| format!("{byte:02x}")));
    File::open(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug")).ok()
}

/// The demangled names of the functions that `pattern` matches, by their offsets in `file`.
///
/// In the pattern, `*` matches anything. If no whole name matches, it may leave out namespaces.
pub fn functions(file: &File, pattern: &str) -> Result<BTreeMap<u64, String>> {
    let cache = ReadCache::new(file);
    let program = object::File::parse(&cache).context("it is not an ELF program or library")?;
    ensure!(
        program.section_by_name(".go.buildinfo").is_none(),
        "it is written in Go, whose moving stacks do not survive a uprobe: use regions instead"
    );
    let debug = debug_file(&program);
    let debug = debug.as_ref().map(ReadCache::new);
    let debug = debug
        .as_ref()
        .and_then(|cache| object::File::parse(cache).ok());

    let parts = Vec::from_iter(pattern.split('*').map(glob::Pattern::escape));
    let mut escaped = parts.join("*");
    while escaped.contains("**") {
        escaped = escaped.replace("**", "*");
    }
    let whole = glob::Pattern::new(&escaped)?;
    let inner = glob::Pattern::new(&format!("*::{escaped}"))?;
    let (mut found, mut refusal) = ([BTreeMap::new(), BTreeMap::new()], None);
    let symbols = program.dynamic_symbols().chain(program.symbols());
    for symbol in symbols.chain(debug.iter().flat_map(|debug| debug.symbols())) {
        let is_code = symbol.kind() == SymbolKind::Text && symbol.section_index().is_some();
        // A version follows the name after an `@`.
        let name = symbol.name().ok().and_then(|name| name.split('@').next());
        let Some(name) = name.filter(|name| is_code && !name.is_empty()) else {
            continue;
        };
        // A compiler's own copies of a function have a suffix, such as `.isra.0`.
        let [long, short] = demangle(name);
        let [_, stem] = demangle(name.split('.').next().unwrap_or(name));
        let fits = |pattern: &glob::Pattern| {
            [name, &long, &short, &stem]
                .iter()
                .any(|it| pattern.matches(it))
        };
        let Some(rank) = [&whole, &inner].into_iter().position(fits) else {
            continue;
        };
        let offset = program.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = symbol.address().checked_sub(segment.address());
            within.filter(|&within| within < size)?.checked_add(start)
        });
        match (objection(symbol.flags(), name), offset) {
            (Some(why), _) => refusal = Some(format!("{long} {why}")),
            (None, Some(offset)) => drop(found[rank].entry(offset).or_insert(long)),
            (None, None) => {}
        }
    }
    match (found.into_iter().find(|found| !found.is_empty()), refusal) {
        (Some(found), _) => Ok(found),
        (None, Some(refusal)) => bail!(refusal),
        (None, None) if program.symbol_table().is_none() && debug.is_none() => {
            bail!("it is stripped, and exports no such function: install its debug symbols")
        }
        (None, None) => {
            bail!("it has no such function, perhaps because that was inlined: see nm -C")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{hint::black_box, os::unix::fs::FileExt};

    #[inline(never)]
    fn sought(number: u64) -> u64 {
        black_box(number).rotate_left(7) ^ 0x1234_5678
    }

    fn own(pattern: &str) -> Result<BTreeMap<u64, String>> {
        functions(&File::open("/proc/self/exe")?, pattern)
    }

    #[test]
    fn a_function_is_found_where_its_code_lies() {
        let address = black_box(sought as fn(u64) -> u64) as usize;
        let code = |path, at| {
            let mut bytes = [0; 16];
            File::open(path)
                .unwrap()
                .read_exact_at(&mut bytes, at)
                .unwrap();
            bytes
        };
        let whole = "pmuclock_record::elf::tests::sought";
        for pattern in [
            whole,
            "sought",
            "tests::sought",
            "pmuclock_record::**::sough*",
        ] {
            let found = Vec::from_iter(own(pattern).unwrap());
            assert_eq!((found.len(), &*found[0].1), (1, whole), "{pattern}");
            assert_eq!(
                code("/proc/self/exe", found[0].0),
                code("/proc/self/mem", address as u64)
            );
        }
    }

    #[test]
    fn what_cannot_be_probed_is_explained() {
        for (pattern, phrase) in [
            ("ought", "no such"),
            ("sough?", "no such"),
            ("_start", "crash"),
        ] {
            assert!(
                own(pattern).unwrap_err().to_string().contains(phrase),
                "{pattern}"
            );
        }
        let text = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
        assert!(functions(&text, "main")
            .unwrap_err()
            .to_string()
            .contains("not an ELF"));
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps
            .split_whitespace()
            .find(|word| word.contains("/libc.so"));
        let libc = File::open(libc.unwrap()).unwrap();
        assert!(functions(&libc, "strlen")
            .unwrap_err()
            .to_string()
            .contains("different CPUs"));
        assert_eq!(functions(&libc, "getpid").unwrap().len(), 1);
    }

    #[test]
    fn names_are_demangled_as_their_language_writes_them() {
        assert_eq!(
            demangle("_ZN2ns5parseEPKci"),
            ["ns::parse(char const*, int)", "ns::parse"]
        );
        assert_eq!(
            demangle("_ZN3app5parse17h0123456789abcdefE")[0],
            "app::parse"
        );
        assert_eq!(demangle("_RNvCs1234_3app5parse")[0], "app::parse");
        assert_eq!(demangle("f"), ["f", "f"]);
    }
}
