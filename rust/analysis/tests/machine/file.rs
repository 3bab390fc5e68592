// SPDX-License-Identifier: GPL-2.0

//! Writes ring-buffer pages as the kernel does, and a version 6 trace.dat around them.

use super::Machine;
use pmuclock_formats::tracedat::counts;
use pmuclock_formats::tracedat::write::{blob32, blob64, formats, page_layout, systems};
use std::collections::BTreeMap;

const PAGE: usize = 4096;

pub const ENTRY: u16 = 11;
pub const EXIT: u16 = 10;
pub const SWITCH: u16 = 300;
pub const SYNC: u16 = 301;
pub const MARKER: u16 = 5;

const SYNC_FIELDS: &str = "format reason flags seq raw offset step mono span mono_raw kvm_host \
    counter instructions_raw instructions_offset instructions_step";

#[derive(Clone, Default)]
pub struct Ring {
    pub pages: Vec<Vec<u8>>,
    stamp: u64,
}

impl Ring {
    pub fn push(&mut self, stamp: u64, id: u16, flags: u8, pid: u32, fields: &[u64]) {
        let mut event = [&id.to_le_bytes()[..], &[flags, 0], &pid.to_le_bytes()].concat();
        event.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
        let full = |page: &Vec<u8>| page.len() + event.len() + 32 > PAGE;
        if self.pages.last().is_none_or(full) || stamp < self.stamp {
            self.pages.push([stamp.to_le_bytes(), [0; 8]].concat());
            self.stamp = stamp;
        }
        let page = self.pages.last_mut().unwrap();
        let mut words = |words: &[u64]| {
            page.extend(words.iter().flat_map(|&word| (word as u32).to_le_bytes()));
        };
        let mut delta = stamp - self.stamp;
        if delta >> 27 != 0 {
            words(&[(delta << 5) | 30, delta >> 27]);
            delta = 0;
        } else if stamp % 61 == 0 {
            words(&[(stamp << 5) | 31, stamp >> 27]);
            delta = 0;
        } else if stamp % 61 == 1 && delta > 1 {
            words(&[(1 << 5) | 29, 8, 0]);
            delta -= 1;
        }
        match event.len() as u64 {
            size @ ..=112 => words(&[(delta << 5) | (size / 4)]),
            size => words(&[delta << 5, size + 4]),
        }
        page.extend(event);
        let size = page.len() as u32 - 16;
        page[8..12].copy_from_slice(&size.to_le_bytes());
        self.stamp = stamp;
    }

    /// Overwrites a page, as the kernel does when the reader falls behind.
    pub fn lose(&mut self, page: usize, count: u64) {
        self.pages.remove(page);
        self.pages[page][11] |= 0xc0;
        self.pages[page].extend(count.to_le_bytes());
    }
}

/// An event's `format` file. Each of `fields` takes 8 bytes.
pub fn format(name: &str, id: u16, fields: &str) -> Vec<u8> {
    let field = |declaration: &str, offset: usize, size: usize| {
        format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
    };
    let mut text = format!("name: {name}\nID: {id}\nformat:\n");
    text += &field("unsigned short common_type", 0, 2);
    text += &field("unsigned char common_flags", 2, 1);
    text += &field("unsigned char common_preempt_count", 3, 1);
    text += &field("int common_pid", 4, 4);
    text += "\n";
    for (index, name) in (1..).zip(fields.split(' ')) {
        text += &field(&format!("u64 {name}"), 8 * index, 8);
    }
    if id == MARKER {
        text += &field("char buf[]", 16, 0);
    }
    (text + "\nprint fmt: \"event\"\n").into()
}

/// A file's start and its tables, up to the number of CPUs. `others` has each system's formats.
pub fn tables(long: usize, others: &BTreeMap<String, Vec<Vec<u8>>>, kallsyms: &str) -> Vec<u8> {
    let data = 8 + long;
    let header_page = format!(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
             \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
             \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
             \tfield: char data;\toffset:{data};\tsize:{};\tsigned:0;\n",
        PAGE - data
    );
    let mut file = b"\x17\x08\x44tracing6\0\0\x08\0\x10\0\0".to_vec();
    file.extend(page_layout(header_page.as_bytes(), b"#\n"));
    file.extend(formats(&[
        format("funcgraph_entry", ENTRY, "func depth"),
        format("funcgraph_exit", EXIT, "func depth calltime rettime"),
        format("print", MARKER, "ip"),
    ]));
    file.extend(systems(others));
    file.extend(blob32(kallsyms.as_bytes()));
    file.extend([blob32(b""), blob64(b"1 init\n50 thief\n")].concat());
    file
}

impl Machine {
    /// The recording so far, as a trace.dat.
    pub fn bytes(&self) -> Vec<u8> {
        let switch = format("sched_switch", SWITCH, "prev_state next_pid");
        let (long, sync) = (self.long, format("sync", SYNC, SYNC_FIELDS));
        let others = [
            ("sched".into(), vec![switch]),
            ("pmuclock".into(), vec![sync, counts::format()]),
        ];
        let mut file = tables(long, &others.into(), &self.kallsyms());
        file.extend((self.events.len() as u32).to_le_bytes());
        file.extend(b"options  \0");
        let clock = self
            .tells_clock
            .then(|| format!("uptime [{}]\n", self.clock));
        let mut option = |id: u8, data: &[u8]| {
            file.extend([&[id, 0][..], &blob32(data)].concat());
            file.len() - data.len()
        };
        // As old releases of trace-cmd do, this leaves the clock's name to each buffer.
        self.tells_clock.then(|| option(4, b""));
        option(2, format!("{}\0", self.stats).as_bytes());
        let ring = |readings: &Vec<_>| {
            let pages = counts::pages(readings, 2, PAGE);
            let pages = pages.chunks(PAGE).map(Vec::from).collect();
            Ring { pages, stamp: 0 }
        };
        let counts = self.readings.iter().filter(|_| self.has_counts).map(ring);
        let mut others = Vec::new();
        for (role, rings) in [("sync", self.sync.clone()), ("counts", counts.collect())] {
            let name = format!("{:8}pmuclock-1-{role}\0", "");
            others.extend((!rings.is_empty()).then(|| (option(3, name.as_bytes()), rings)));
        }
        file.extend([0, 0]);
        append(&mut file, &self.events, clock.as_deref(), long);
        for (link, rings) in others {
            let offset = file.len() as u64;
            file[link..][..8].copy_from_slice(&offset.to_le_bytes());
            append(&mut file, &rings, clock.as_deref(), long);
        }
        file
    }
}

pub fn append(file: &mut Vec<u8>, rings: &[Ring], clock: Option<&str>, long: usize) {
    let clock = clock.map_or(Vec::new(), |text| blob64(text.as_bytes()));
    file.extend(b"flyrecord\0");
    let mut offset = (file.len() + 16 * rings.len() + clock.len()).next_multiple_of(PAGE);
    for size in rings.iter().map(|ring| ring.pages.len() * PAGE) {
        file.extend([offset as u64, size as u64].map(u64::to_le_bytes).concat());
        offset += size;
    }
    file.extend(clock);
    for page in rings.iter().flat_map(|ring| &ring.pages) {
        file.resize(file.len().next_multiple_of(PAGE), 0);
        file.extend([&page[..8 + long], &page[16..]].concat());
    }
    file.resize(offset, 0);
}
