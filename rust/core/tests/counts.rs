// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Version 1 of the request for further counts, and the reading of a ring.

use pmuclock_core::clocks::ClockId;
use pmuclock_core::counts::{Event, Reader, Request};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const EVENT: Event = Event {
    kind: 4,
    config: [0xc0, 5, 6],
    exclude_user: false,
    exclude_kernel: true,
};

fn request() -> Request {
    Request::new(ClockId::Instructions, 65536, &[Event::default(), EVENT]).unwrap()
}

#[test]
fn a_request_has_the_documented_words() {
    let words = request().to_words();
    assert_eq!(
        words[..14],
        [1, 3, 65536, 2, 0, 0, 0, 0, 0, 4, 0xc0, 5, 6, 2]
    );
    assert_eq!(words[14..], [0; 10]);
    assert_eq!(Request::from_words(&words), Some(request()));
}

#[test]
fn a_request_with_any_stray_bit_is_refused_or_means_what_it_says() {
    for (word, bit) in (0..24).flat_map(|word| (0..64).map(move |bit| (word, bit))) {
        let mut words = request().to_words();
        words[word] ^= 1 << bit;
        match Request::from_words(&words) {
            Some(other) => assert!(word != 0 && word < 14 && other.to_words() == words),
            None => assert!(![5, 6, 7, 10, 11, 12].contains(&word)),
        }
    }
}

#[test]
fn a_reader_goes_round_its_own_ring_and_frees_what_it_takes() {
    let rings = Vec::from_iter((0..2 * 8192).map(|_| AtomicU64::new(0)));
    assert!(Reader::new(&request(), &rings, 2).is_none());
    let mut reader = Reader::new(&request(), &rings, 1).unwrap();
    for n in 0..3 * 2730 {
        assert_eq!(reader.take(), None);
        let record = &rings[8192 + 3 * (n as usize % 2730)..][..3];
        for (word, value) in record.iter().zip([n + 1, 2 * n, 3 * n]) {
            word.store(value, Relaxed);
        }
        assert_eq!(reader.take(), Some((n + 1, [2 * n, 3 * n, 0, 0])));
    }
}
