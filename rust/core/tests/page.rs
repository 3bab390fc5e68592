// SPDX-License-Identifier: GPL-2.0 OR MIT

//! K4 for the page: version 1 word for word, and a guest that trusts none of them.

use pmuclock_core::line::Line;
use pmuclock_core::page::{self, Block, Refusal, Slot};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const KHZ: u64 = 2_000_000;
const LINE: Line = Line {
    counter: 1000,
    slope: 1 << 53,
    ns: 5000,
    fraction: 3,
};
const SLOT: Slot = Slot {
    sequence: 6,
    id: 4,
    epoch: 0xe90c,
    line: Ok(LINE),
};

/// Released: every later host must write this, and every later guest must read it.
const VERSION_1: [[u64; 8]; 3] = [
    [0x4b43_4f4c_4355_4d50, 1, 2, 64, 0, 0, 0, 0],
    [6, 4, 0xe90c, 1, 1000, 1 << 53, 5000, 3],
    [0; 8],
];

fn blocks(words: [[u64; 8]; 3]) -> [Block; 3] {
    words.map(|block| block.map(AtomicU64::new))
}

fn first_slot(words: [[u64; 8]; 3]) -> Result<Slot, Refusal> {
    let blocks = blocks(words);
    let (slot, ()) = page::read_slot(&page::slots(&blocks)?[0], KHZ, || ())?;
    slot.line.map(|_| slot)
}

#[test]
fn the_host_writes_version_1() {
    let blocks = blocks([[0; 8]; 3]);
    page::write_header(&blocks);
    page::write_slot(&blocks[1], &SLOT);
    assert_eq!(
        blocks.map(|block| block.map(AtomicU64::into_inner)),
        VERSION_1
    );
}

#[test]
fn the_guest_reads_version_1_and_ignores_the_reserved_words() {
    assert_eq!(first_slot(VERSION_1), Ok(SLOT));
    let mut newer = VERSION_1;
    newer[0][4..].fill(u64::MAX);
    assert_eq!(first_slot(newer), Ok(SLOT));
}

#[test]
fn each_bad_field_is_refused_with_its_reason() {
    use Refusal::*;
    for (block, word, value, refusal) in [
        (0, 0, 0, Magic),
        (0, 1, 0, Version),
        (0, 1, 2, Version),
        (0, 2, 0, Damaged),
        (0, 2, 3, Damaged),
        (0, 2, u64::MAX, Damaged),
        (0, 3, 128, Damaged),
        (1, 0, 0, Damaged),
        (1, 0, 7, Damaged),
        (1, 2, 0, Damaged),
        (1, 3, 0, Damaged),
        (1, 3, 2, HostClocksource),
        (1, 3, 3, UnsupportedGuest),
        (1, 3, 4, Damaged),
        (1, 5, 0, Damaged),
        (1, 5, 1 << 54, Damaged),
        (1, 7, 1 << 54, Damaged),
    ] {
        let mut words = VERSION_1;
        words[block][word] = value;
        assert_eq!(
            first_slot(words),
            Err(refusal),
            "word {word} of block {block} as {value}"
        );
    }
}

#[test]
fn an_unwritten_slot_belongs_to_nobody() {
    let blocks = blocks(VERSION_1);
    assert!(page::belongs_to(&blocks[1], 4));
    assert!(!page::belongs_to(&blocks[1], 0) && !page::belongs_to(&blocks[2], 0));
}

#[test]
fn a_write_during_a_read_is_noticed() {
    let blocks = blocks(VERSION_1);
    let next = Slot {
        sequence: 8,
        line: Ok(Line { ns: 9000, ..LINE }),
        ..SLOT
    };
    assert!(page::is_unchanged(&blocks[1], 6));
    let rewrite = || {
        page::write_slot(&blocks[1], &next);
        1200
    };
    rewrite();
    assert!(!page::is_unchanged(&blocks[1], 6));

    page::write_slot(&blocks[1], &SLOT);
    assert_eq!(page::read_slot(&blocks[1], KHZ, rewrite), Ok((next, 1200)));
    let restless = || blocks[1][0].fetch_add(2, Relaxed);
    assert_eq!(
        page::read_slot(&blocks[1], KHZ, restless),
        Err(Refusal::Damaged)
    );
    assert!(!page::is_unchanged(&page::unusable_slot(), 0));
}

#[test]
fn a_trapped_counter_leaves_the_page_fit_for_an_old_guest() {
    let blocks = blocks(VERSION_1);
    assert!(!page::is_counter_trapped(&blocks[0]));
    page::say_counter_is_trapped(&blocks[0]);
    assert!(page::is_counter_trapped(&blocks[0]));
    let header = blocks[0].each_ref().map(|word| word.load(Relaxed));
    assert_eq!((&header[..4], header[4]), (&VERSION_1[0][..4], 1));
}

/// Tests build with overflow checks, as Debian's kernel does.
#[test]
fn no_page_makes_a_guest_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..100_000 {
        let mut words = VERSION_1;
        for _ in 0..rng.usize(1..4) {
            words[rng.usize(..2)][rng.usize(..8)] =
                [rng.u64(..) >> rng.u8(..64), u64::MAX][rng.usize(..2)];
        }
        if let Ok(slot) = first_slot(words) {
            let line = slot.line.unwrap();
            assert!(line.is_sane(KHZ));
            let _ = line.expanded(rng.u64(..)).map(|line| line.at(rng.u64(..)));
            accepted += 1;
        }
    }
    assert!((1..100_000).contains(&accepted));
}
