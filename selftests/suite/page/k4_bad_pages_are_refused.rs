// SPDX-License-Identifier: GPL-2.0

//! Each field is checked, at load and in use. The status says why, and the clock carries on.

use crate::Test;
use std::sync::atomic::Ordering::SeqCst;
use testlib::{forged::Forged, page::*, prelude::*, steady::Steady};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn header(forged: &Forged, word: usize, value: u64) {
    forged.page.0.words()[word].store(value, SeqCst);
}

fn slot(forged: &Forged, word: usize, value: u64) {
    let mut slot = forged.slot;
    slot[word] = value;
    forged.set_slots(slot);
}

/// Changes a word of each slot, and leaves the sequence count as it is.
fn scribble(forged: &Forged, word: usize, value: u64) {
    cpu::online()
        .into_iter()
        .for_each(|cpu| header(forged, 8 * (cpu + 1) + word, value));
}

type Damage = (&'static str, fn(&Forged), &'static str);

const DAMAGES: &[Damage] = &[
    ("version 2", |f| header(f, VERSION, 2), "unknown-version"),
    ("no slots", |f| header(f, SLOTS, 0), "damaged"),
    (
        "more slots than memory",
        |f| header(f, SLOTS, 1024),
        "damaged",
    ),
    (
        "slots of another size",
        |f| header(f, SLOT_BYTES, 128),
        "damaged",
    ),
    (
        "a write that never ends",
        |f| scribble(f, SEQUENCE, (1 << 32) + 1),
        "damaged",
    ),
    ("no such vCPU", |f| scribble(f, ID, 999), "no-slot"),
    ("no epoch", |f| slot(f, EPOCH, 0), "damaged"),
    ("an unknown state", |f| slot(f, STATE, 99), "damaged"),
    (
        "another clocksource",
        |f| slot(f, STATE, HOST_CLOCKSOURCE),
        "host-clocksource",
    ),
    (
        "an unsupported guest",
        |f| slot(f, STATE, UNSUPPORTED),
        "unsupported",
    ),
    ("no slope", |f| slot(f, SLOPE, 0), "damaged"),
    (
        "twice the slope",
        |f| slot(f, SLOPE, 2 * f.slot[SLOPE]),
        "damaged",
    ),
    (
        "too large a fraction",
        |f| slot(f, FRACTION, 1 << SHIFT),
        "damaged",
    ),
    (
        "a start in the future",
        |f| slot(f, COUNTER, testlib::clock::counter() + (1 << 50)),
        "damaged",
    ),
    (
        "a time beyond ftrace's",
        |f| slot(f, NS, 1 << 59),
        "damaged",
    ),
    (
        "a stray write",
        |f| scribble(f, NS, u64::MAX / 2),
        "damaged",
    ),
];

fn expect_refusal(state: &str, word: &str) -> Result<()> {
    status::wait_for("kvm_host.state", state)?;
    status::expect("kvm_host.cpu0", word)?;
    status::get("kvm_host.reason")
        .and(status::get("kvm_host.remedy"))
        .map(drop)
}

fn run() -> Result<()> {
    let forged = Forged::new()?;
    module::load()?;
    let mut steady = Steady::new()?;
    const NO_MAGIC: Damage = ("no magic", |f| header(f, MAGIC, 0), "damaged");
    for (name, damage, word) in DAMAGES.iter().chain([&NO_MAGIC]) {
        damage(&forged);
        steady.expect_advancing().context(*name)?;
        expect_refusal("unsynchronised", word).context(*name)?;
        steady.expect_advancing().context(*name)?;
        forged.restore();
        forged.expect_followed().context(*name)?;
    }
    drop(steady);
    module::unload()?;

    module::load()?;
    for (name, damage, word) in DAMAGES {
        forged.set_bound(false)?;
        damage(&forged);
        forged.set_bound(true)?;
        expect_refusal("unavailable", word).context(*name)?;
        refused(name, Device::open(KVM_HOST), &[Errno::ENODEV])?;
        refused(name, Instance::on(KVM_HOST), &[Errno::EINVAL])?;
        forged.restore();
    }
    forged.expect_followed()
}
