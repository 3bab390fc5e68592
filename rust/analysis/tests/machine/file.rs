// SPDX-License-Identifier: GPL-2.0

//! Writes ring-buffer pages as the kernel does, and a version 6 trace.dat around them.

const PAGE: usize = 4096;

pub const ENTRY: u16 = 11;
pub const EXIT: u16 = 10;
pub const SWITCH: u16 = 300;
pub const SYNC: u16 = 301;
pub const MARKER: u16 = 5;

/// Each event's system, name, id and fields. Every field here takes 8 bytes.
const EVENTS: [(&str, &str, u16, &str); 5] = [
    ("ftrace", "funcgraph_entry", ENTRY, "func depth"),
    (
        "ftrace",
        "funcgraph_exit",
        EXIT,
        "func depth calltime rettime",
    ),
    ("ftrace", "print", MARKER, "ip"),
    ("sched", "sched_switch", SWITCH, "prev_state next_pid"),
    (
        "pmuclock",
        "sync",
        SYNC,
        "format reason flags seq raw offset step mono span mono_raw kvm_host counter",
    ),
];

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

pub struct Contents<'a> {
    /// Without one, the file does not tell it.
    pub clock: Option<&'a str>,
    /// The size of the kernel's `long`.
    pub long: usize,
    pub kallsyms: String,
    /// The text of the events' `stats`.
    pub stats: &'a str,
    pub events: &'a [Ring],
    pub sync: Option<&'a [Ring]>,
}

fn blob(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

fn format(&(_, name, id, fields): &(&str, &str, u16, &str)) -> Vec<u8> {
    let mut text = format!("name: {name}\nID: {id}\nformat:\n");
    let mut field = |declaration: &str, offset, size| {
        text += &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:0;\n");
    };
    field("unsigned short common_type", 0, 2);
    field("unsigned char common_flags", 2, 1);
    field("unsigned char common_preempt_count", 3, 1);
    field("int common_pid", 4, 4);
    text += "\n";
    for (index, name) in (1..).zip(fields.split(' ')) {
        text += &format!(
            "\tfield:u64 {name};\toffset:{};\tsize:8;\tsigned:0;\n",
            8 * index
        );
    }
    if id == MARKER {
        text += "\tfield:char buf[];\toffset:16;\tsize:0;\tsigned:0;\n";
    }
    blob(text + "\nprint fmt: \"event\"\n")
}

impl Contents<'_> {
    pub fn bytes(&self) -> Vec<u8> {
        let word = |number: usize| (number as u32).to_le_bytes();
        let mut file = b"\x17\x08\x44tracing6\0\0\x08\0\x10\0\0header_page\0".to_vec();
        let (long, data) = (self.long, 8 + self.long);
        file.extend(blob(format!(
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
             \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
             \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
             \tfield: char data;\toffset:{data};\tsize:{};\tsigned:0;\n",
            PAGE - data
        )));
        file.extend([&b"header_event\0"[..], &blob("#\n"), &word(3)].concat());
        file.extend(EVENTS[..3].iter().flat_map(format));
        file.extend(word(2));
        for event in &EVENTS[3..] {
            file.extend([event.0.as_bytes(), &[0], &word(1), &format(event)].concat());
        }
        file.extend(
            [
                &word(self.kallsyms.len()),
                self.kallsyms.as_bytes(),
                &word(0),
            ]
            .concat(),
        );
        file.extend(
            [
                &blob("1 init\n")[..],
                &word(self.events.len()),
                b"options  \0",
            ]
            .concat(),
        );
        let clock = self.clock.map(|clock| format!("uptime [{clock}]\n"));
        let mut option = |id: u8, data: &[u8]| {
            file.extend([&[id, 0][..], &word(data.len()), data].concat());
            file.len() - data.len()
        };
        // As old releases of trace-cmd do, this leaves the clock's name to each buffer.
        self.clock.map(|_| option(4, b""));
        option(2, format!("{}\0", self.stats).as_bytes());
        let link = self
            .sync
            .map(|_| option(3, b"\0\0\0\0\0\0\0\0pmuclock-1-sync\0"));
        file.extend([0, 0]);
        append(&mut file, self.events, &clock, long);
        if let Some((link, sync)) = link.zip(self.sync) {
            let offset = file.len() as u64;
            file[link..][..8].copy_from_slice(&offset.to_le_bytes());
            append(&mut file, sync, &clock, long);
        }
        file
    }
}

fn append(file: &mut Vec<u8>, rings: &[Ring], clock: &Option<String>, long: usize) {
    let clock = clock.as_ref().map(blob).unwrap_or_default();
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
