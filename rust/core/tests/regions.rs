// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region's name, from the program to the trace.

use pmuclock_core::regions::{Report, IOCTL_REPORT, MAX_NAME};

fn arrives(name: &[u8]) -> Vec<u8> {
    Report::new(true, name).read().unwrap().1.to_vec()
}

#[test]
fn a_report_says_what_it_was_given() {
    assert_eq!(Report::new(true, b"a b").read(), Some((true, &b"a b"[..])));
    assert_eq!(Report::new(false, b"").read(), Some((false, &b""[..])));
    assert_eq!(Report([2; 1 + MAX_NAME]).read(), None);
    assert_eq!((IOCTL_REPORT >> 16) as usize & 0x3fff, size_of::<Report>());
}

#[test]
fn a_long_name_is_cut_between_characters() {
    assert_eq!(arrives(&[b'x'; MAX_NAME]), [b'x'; MAX_NAME]);
    assert_eq!(arrives(&[b'x'; 1000]), [b'x'; MAX_NAME]);
    assert_eq!(
        arrives("🦀".repeat(40).as_bytes()),
        "🦀".repeat(31).as_bytes()
    );
    assert_eq!(arrives(&[0x80; 1000]), [0x80; MAX_NAME]);
}

#[test]
fn a_name_cannot_forge_a_line() {
    assert_eq!(arrives(b"a\nb\x1b[0m\0c"), b"a?b?[0m");
}

#[test]
fn any_byte_in_any_place_is_read_as_it_would_be_alone() {
    for (at, byte) in (1..=MAX_NAME).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut report = Report([0xff; 1 + MAX_NAME]);
        (report.0[0], report.0[at]) = (0, byte);
        let name = report.0[1..].iter().take_while(|&&byte| byte != 0);
        let name = Vec::from_iter(name.map(|&it| if it.is_ascii_control() { b'?' } else { it }));
        assert_eq!(report.read(), Some((false, &name[..])));
    }
}
