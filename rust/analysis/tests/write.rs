// SPDX-License-Identifier: GPL-2.0

//! A spool becomes a file with all of its whole parts, wherever its writer was killed.

#[allow(dead_code)]
mod machine;

use machine::file::{Ring, MARKER};
use pmuclock_formats::tracedat::{
    write::{self, Compressor, Part, Spool, Table},
    Item, TraceDat,
};
use std::os::unix::fs::FileExt;

const PAGE: usize = 4096;
const LAYOUT: &[u8] = b"field: local_t commit; offset:8; size:8; signed:1;
field: char data; offset:16; size:4080; signed:0;";

#[test]
fn every_whole_part_is_kept() {
    let mut ring = Ring::default();
    (1..=3000).for_each(|stamp| ring.push(stamp, MARKER, 0, 1, &[stamp]));
    let mut zstd = Compressor::default();
    let mut parts = vec![Part::buffer(0, "", "mono", PAGE)];
    for (table, bytes) in [
        (Table::PageLayout, write::page_layout(LAYOUT, b"")),
        (Table::Commands, write::blob64(b"1 the first name\n")),
        (Table::Commands, write::blob64(b"1 later\n")),
    ] {
        parts.push(zstd.table(table, &bytes).unwrap());
    }
    for page in &mut ring.pages {
        page.resize(PAGE, 0);
        parts.extend([7, 2].map(|cpu| zstd.pages(0, cpu, page).unwrap()));
    }
    for cut in [0, 1, 12, 13, 100] {
        let [file, out] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut spool = Spool::new(file.try_clone().unwrap()).unwrap();
        parts.iter().for_each(|part| spool.add(part).unwrap());
        file.set_len(file.metadata().unwrap().len() - cut).unwrap();
        Spool::new(file)
            .unwrap()
            .finish(&|bytes, at| out.write_all_at(bytes, at), PAGE)
            .unwrap();

        let trace = TraceDat::read(out).unwrap();
        let stamps = |cpu| {
            let (mut events, mut stamps) = (trace.events_on(0, cpu).unwrap(), Vec::new());
            while let Some(Item::Event(event)) = events.next().unwrap() {
                stamps.push(event.stamp);
            }
            stamps
        };
        assert_eq!(trace.command(1), Some("later"));
        assert_eq!(stamps(7), Vec::from_iter(1..=3000));
        assert!(stamps(7).starts_with(&stamps(2)) && stamps(2).len() > 2700);
        assert_eq!(stamps(2).len() == 3000, cut == 0);
    }
}
