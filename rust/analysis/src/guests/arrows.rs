// SPDX-License-Identifier: GPL-2.0

//! Matches the interrupts that a host injected with the guest's handlers for them.

use super::vcpus::Vcpus;
use pmuclock_formats::perfetto::Arrow;
use pmuclock_formats::tracedat::kvm::Interrupt;
use pmuclock_formats::tracedat::{joint::Joint, Event, TraceDat};
use rustc_hash::FxHashMap;

/// The ends of arrows in one trace, by CPU and stamp.
#[derive(Default)]
pub struct Arrows(FxHashMap<(u32, u64), Arrow>);

impl Arrows {
    pub fn at(&self, event: &Event) -> Option<Arrow> {
        self.0.get(&(event.cpu, event.stamp)).copied()
    }

    /// The starts, in the host's trace, of the arrows that end in a guest's.
    pub fn add_starts(&mut self, vcpus: &Vcpus, guest: &Self) {
        for &arrow in guest.0.values() {
            let (Arrow::From(id) | Arrow::To(id)) = arrow;
            let injection = vcpus.host.injections[id as usize - 1];
            self.0
                .insert((injection.cpu, injection.stamp), Arrow::From(id));
        }
    }
}

/// What an injection waits for: a thread's next interrupt, a thread's line, or a VM's line.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Key {
    Next(u32),
    Private(u32, u64),
    Shared(u64),
}

pub(super) struct Matcher<'a> {
    vcpus: &'a Vcpus,
    trace: &'a TraceDat,
    /// What the notes of the host and of the guest say.
    notes: [&'a Joint; 2],
    /// The process of the guest's VMM.
    vmm: Option<u32>,
    /// How many of the host's injections lie before the latest event.
    passed: usize,
    /// The latest injection of each key, until a handler takes it.
    pending: FxHashMap<Key, usize>,
    pub arrows: Arrows,
}

impl<'a> Matcher<'a> {
    pub fn new(vcpus: &'a Vcpus, trace: &'a TraceDat, notes: [&'a Joint; 2]) -> Self {
        let vmm = vcpus
            .threads
            .values()
            .find_map(|tid| notes[0].vmms.get(tid));
        Self {
            vcpus,
            trace,
            notes,
            vmm: vmm.copied(),
            passed: 0,
            pending: FxHashMap::default(),
            arrows: Arrows::default(),
        }
    }

    /// Takes an event of the guest. It gives `None` unless that ends an arrow.
    pub fn add(&mut self, event: &Event) -> Option<()> {
        let format = self.trace.format(event.id())?;
        let vector = match (format.system.as_str(), format.name.as_str()) {
            ("irq", "irq_handler_entry") => None,
            ("irq_vectors", name) if name.ends_with("_entry") => Some(event.number("vector")?),
            _ => return None,
        };
        self.pass(event.stamp);
        let tid = self.vcpus.thread(event.cpu)?;
        let line = event
            .number("irq")
            .and_then(|irq| self.notes[1].irqs.get(&irq));
        let index = self
            .pending
            .remove(&match line.map(|&it| Interrupt::of_gic(it)) {
                Some(Interrupt::Private(line)) => Key::Private(tid, line),
                Some(Interrupt::Shared(line)) => Key::Shared(line),
                _ => Key::Next(tid),
            })?;
        let injected = self.vcpus.host.injections[index].interrupt;
        if vector.is_none_or(|vector| injected == Interrupt::Vector(vector)) {
            let arrow = Arrow::To(index as u64 + 1);
            self.arrows.0.insert((event.cpu, event.stamp), arrow);
        }
        Some(())
    }

    fn pass(&mut self, stamp: u64) {
        let injections = &self.vcpus.host.injections;
        while let Some(next) = injections.get(self.passed).filter(|it| it.stamp < stamp) {
            let is_ours =
                || self.vmm.is_some() && self.notes[0].vmms.get(&next.tid) == self.vmm.as_ref();
            let key = match next.interrupt {
                Interrupt::Vector(_) => Some(Key::Next(next.tid)),
                Interrupt::Private(line) => Some(Key::Private(next.tid, line)),
                Interrupt::Shared(line) => is_ours().then_some(Key::Shared(line)),
            };
            self.pending.extend(key.map(|key| (key, self.passed)));
            self.passed += 1;
        }
    }
}
