// SPDX-License-Identifier: GPL-2.0

//! Each field is checked, at load and in use. The status says why, and the clock carries on.

use std::sync::atomic::Ordering::SeqCst;
use testlib::{clock, forged::Forged, page::*, prelude::*, steady::Steady};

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

/// Its name, how it is written, to which word and with what value, and what the status then says.
type Damage = (
    &'static str,
    fn(&Forged, usize, u64),
    usize,
    u64,
    &'static str,
);

fn damages(forged: &Forged) -> [Damage; 16] {
    const BAD: &str = "damaged";
    let (steep, future) = (2 * forged.slot[SLOPE], clock::counter() + (1 << 50));
    [
        ("version 2", header, VERSION, 2, "unknown-version"),
        ("no slots", header, SLOTS, 0, BAD),
        ("more slots than memory", header, SLOTS, 1024, BAD),
        ("slots of another size", header, SLOT_BYTES, 128, BAD),
        ("an endless write", scribble, SEQUENCE, (1 << 32) + 1, BAD),
        ("no such vCPU", scribble, ID, 999, "no-slot"),
        ("no epoch", slot, EPOCH, 0, BAD),
        ("an unknown state", slot, STATE, 99, BAD),
        (
            "another clocksource",
            slot,
            STATE,
            HOST_CLOCKSOURCE,
            "host-clocksource",
        ),
        ("no support", slot, STATE, UNSUPPORTED, "unsupported"),
        ("no slope", slot, SLOPE, 0, BAD),
        ("twice the slope", slot, SLOPE, steep, BAD),
        ("too large a fraction", slot, FRACTION, 1 << SHIFT, BAD),
        ("a start in the future", slot, COUNTER, future, BAD),
        ("a time beyond ftrace's", slot, NS, 1 << 59, BAD),
        ("a stray write", scribble, NS, u64::MAX / 2, BAD),
    ]
}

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
    let no_magic: Damage = ("no magic", header, MAGIC, 0, "damaged");
    for (name, damage, at, value, word) in damages(&forged).iter().chain([&no_magic]) {
        damage(&forged, *at, *value);
        steady.expect_advancing().context(*name)?;
        expect_refusal("unsynchronised", word).context(*name)?;
        steady.expect_advancing().context(*name)?;
        forged.restore();
        forged.expect_followed().context(*name)?;
    }
    drop(steady);
    module::unload()?;

    module::load()?;
    for (name, damage, at, value, word) in damages(&forged) {
        forged.set_bound(false)?;
        damage(&forged, at, value);
        forged.set_bound(true)?;
        expect_refusal("unavailable", word).context(name)?;
        refused(name, Device::open(KVM_HOST), &[Errno::ENODEV])?;
        refused(name, Instance::on(KVM_HOST), &[Errno::EINVAL])?;
        forged.restore();
    }
    forged.expect_followed()
}
