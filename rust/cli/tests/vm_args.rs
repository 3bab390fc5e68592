// SPDX-License-Identifier: GPL-2.0

//! `pmuclock vm-args`. The selftests start real guests with what it prints.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};
use tempfile::TempDir;

fn vm_args(sysroot: &Path, args: &[&str]) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    command
        .arg("vm-args")
        .args(args)
        .env("PMUCLOCK_SYSROOT", sysroot);
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (status.code(), text(stdout), text(stderr))
}

fn directory() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn it_prints_the_same_without_the_module_and_warns() {
    let root = directory();
    let (code, without, warning) = vm_args(root.path(), &[]);
    assert_eq!(code, Some(0));
    assert!(warning.contains("modprobe pmuclock"), "{warning}");
    fs::create_dir_all(root.path().join("proc/pmuclock")).unwrap();
    fs::write(root.path().join("proc/pmuclock/vm"), "").unwrap();
    assert_eq!(vm_args(root.path(), &[]), (code, without, String::new()));
}

#[test]
fn the_page_has_room_for_every_vcpu() {
    let root = directory();
    for (vcpus, size) in [
        ("1", 64),
        ("1023", 64),
        ("1024", 128),
        ("4096", 512),
        ("16383", 1024),
    ] {
        let (_, text, _) = vm_args(root.path(), &["--vcpus", vcpus]);
        assert!(text.contains(&format!(",size={size}K,")), "{vcpus}: {text}");
    }
    for vcpus in ["0", "16384", "many"] {
        let (code, text, _) = vm_args(root.path(), &["--vcpus", vcpus]);
        assert_eq!((code, text.as_str()), (Some(2), ""));
    }
}

#[test]
fn a_bus_is_named_in_both_forms_and_must_be_an_id() {
    let root = directory();
    let (_, text, _) = vm_args(root.path(), &["--bus", "port.1"]);
    assert!(text.ends_with(",memdev=pmuclock,bus=port.1\n"), "{text}");
    let (_, xml, _) = vm_args(root.path(), &["--libvirt", "--bus", "pci.7"]);
    assert!(xml.contains(r#""pmuclock","bus":"pci.7"}'/>"#), "{xml}");
    for bus in ["", "1", "a b", "a,romfile=x", "a'", "a\""] {
        let (code, text, _) = vm_args(root.path(), &["--bus", bus]);
        assert_eq!((code, text.as_str()), (Some(2), ""), "{bus}");
    }
}

#[test]
fn libvirts_validator_accepts_the_xml() {
    let root = directory();
    let is_valid = |xml: &str| {
        let path = root.path().join("domain.xml");
        let start =
            "<domain type='kvm'><name>a</name><memory>524288</memory><os><type>hvm</type></os>";
        fs::write(&path, format!("{start}{xml}</domain>")).unwrap();
        let output = Command::new("virt-xml-validate")
            .arg(path)
            .arg("domain")
            .output();
        output
            .expect("install libvirt-clients and libxml2-utils")
            .status
            .success()
    };
    let (_, xml, _) = vm_args(root.path(), &["--libvirt"]);
    assert!(xml.contains("/proc/pmuclock/vm") && is_valid(&xml), "{xml}");
    assert!(!is_valid(&xml.replace("qemu:arg", "qemu:argument")));
}
