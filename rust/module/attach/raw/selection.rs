// SPDX-License-Identifier: GPL-2.0

//! The clocks in `trace_clock`.
//!
//! ftrace indexes a static table by clock, so it is told that it has one of its own, the *carrier*,
//! which decides how stamps print. Our function then takes the carrier's place on its way into the
//! instance's two ring buffers.

use super::ftrace::Ftrace;
use crate::attach::menu::Menu;
use crate::clocks::{self, Hooks as _, User};
use crate::counts;
use crate::pmuclock_core::clocks::{ClockId, Source};
use crate::scheduler::Scheduler;
use crate::sys::module::{ModuleRef, ModuleSlot};
use crate::sys::task;
use crate::sys::trace_clock::Entry;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// How many instances can be on our clocks, or switching to them, at once.
const MAX_SELECTIONS: usize = 512;

fn carrier(clock: ClockId) -> &'static CStr {
    match clock.source() {
        Source::Pmu => c"counter",
        // Any clock in nanoseconds would do. Nobody mistakes this one for the host's time.
        Source::Host => c"perf",
    }
}

/// One write of our name to one instance, from its start until its buffers have let go.
///
/// Probes cannot take locks, so the fields are atomics. That is enough, because the kernel's
/// `trace_types_lock` orders what happens to any one buffer, and only the writer changes `task`.
pub(crate) struct Selection {
    taken: AtomicBool,
    /// One for the write and one for each buffer. The last to leave frees the slot.
    holders: AtomicUsize,
    module: ModuleSlot,
    clock: AtomicUsize,
    /// The number for [`counts::entry`], or one that it does not know for the plain clock.
    counts: AtomicUsize,
    instance: AtomicUsize,
    /// The writing task, while it is in `tracing_set_clock`.
    task: AtomicUsize,
    /// The buffer that is to get the clock once its writers have stopped.
    skipped: AtomicUsize,
    /// Whether any buffer has taken the clock.
    applied: AtomicBool,
    buffers: [AtomicUsize; 2],
    /// Whether the write has waited for the scheduler hooks.
    prepared: AtomicBool,
}

static SELECTIONS: [Selection; MAX_SELECTIONS] = [const {
    Selection {
        taken: AtomicBool::new(false),
        holders: AtomicUsize::new(0),
        module: ModuleSlot::new(),
        clock: AtomicUsize::new(0),
        counts: AtomicUsize::new(0),
        instance: AtomicUsize::new(0),
        task: AtomicUsize::new(0),
        skipped: AtomicUsize::new(0),
        applied: AtomicBool::new(false),
        buffers: [const { AtomicUsize::new(0) }; 2],
        prepared: AtomicBool::new(false),
    }
}; MAX_SELECTIONS];

impl Selection {
    fn begin(instance: usize, (clock, counts): (ClockId, usize)) -> Option<&'static Self> {
        let module = ModuleRef::get()?;
        let this = SELECTIONS
            .iter()
            .find(|slot| !slot.taken.swap(true, SeqCst))?;
        this.module.put(module);
        this.clock.store(clock as usize, SeqCst);
        this.counts.store(counts, SeqCst);
        this.instance.store(instance, SeqCst);
        this.skipped.store(0, SeqCst);
        this.applied.store(false, SeqCst);
        this.prepared.store(false, SeqCst);
        this.task.store(task::current_id(), SeqCst);
        this.hold(User::Selection);
        Some(this)
    }

    fn of_this_task() -> Option<&'static Self> {
        let task = task::current_id();
        SELECTIONS.iter().find(|s| s.task.load(SeqCst) == task)
    }

    fn clock(&self) -> ClockId {
        ClockId::from_minor(self.clock.load(SeqCst)).unwrap_or(ClockId::Cycles)
    }

    fn hold(&self, user: User) {
        self.holders.fetch_add(1, SeqCst);
        user.add(self.clock());
    }

    fn let_go(&self, user: User) {
        user.remove(self.clock());
        if self.holders.fetch_sub(1, SeqCst) == 1 {
            let _module = self.module.take();
            self.taken.store(false, SeqCst);
        }
    }

    fn has(&self, buffer: usize) -> bool {
        self.buffers.iter().any(|held| held.load(SeqCst) == buffer)
    }

    fn in_force(&self) -> bool {
        self.buffers.iter().any(|held| held.load(SeqCst) != 0)
    }
}

fn replace(word: &AtomicUsize, old: usize, new: usize) -> bool {
    word.load(SeqCst) == old && word.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
}

pub(crate) struct Hooks;

// SAFETY: A selection holds the module while its write or any of its buffers lasts, and only its
// own task finds it by `of_this_task`.
unsafe impl Ftrace for Hooks {
    type Selection = &'static Selection;

    fn select(instance: usize, name: &[u8]) -> Option<(&'static CStr, Self::Selection)> {
        let plain = ClockId::named(name).map(|clock| (clock, usize::MAX));
        let choice = plain.or_else(|| counts::named(name));
        let choice = choice.filter(|&(clock, _)| clocks::is_offered(clock))?;
        Some((carrier(choice.0), Selection::begin(instance, choice)?))
    }

    fn selected(selection: Self::Selection) -> bool {
        selection.task.store(0, SeqCst);
        let applied = selection.applied.load(SeqCst) && selection.skipped.load(SeqCst) == 0;
        selection.let_go(User::Selection);
        applied
    }

    fn skips_set_clock(buffer: usize) -> bool {
        let Some(selection) = Selection::of_this_task() else {
            Self::free(buffer);
            return false;
        };
        let skips = !selection.has(buffer);
        // If a snapshot swaps the two buffers meanwhile, one of them never gets the clock. Its
        // address then stays in `skipped`, which makes the write fail.
        if skips {
            replace(&selection.skipped, 0, buffer);
        }
        skips
    }

    fn set_clock(buffer: usize) -> Option<&'static Entry> {
        let selection = Selection::of_this_task().filter(|s| replace(&s.skipped, buffer, 0))?;
        let free = selection
            .buffers
            .iter()
            .find(|held| held.load(SeqCst) == 0)?;
        Self::free(buffer);
        selection.hold(User::TraceBuffer);
        free.store(buffer, SeqCst);
        selection.applied.store(true, SeqCst);
        counts::entry(selection.counts.load(SeqCst)).or(Some(clocks::entry(selection.clock())))
    }

    fn free(buffer: usize) {
        for selection in SELECTIONS.iter().filter(|_| buffer != 0) {
            if selection
                .buffers
                .iter()
                .any(|held| replace(held, buffer, 0))
            {
                selection.let_go(User::TraceBuffer);
            }
        }
    }

    /// An idle CPU's count can be far behind that of the CPU that empties the buffer.
    fn shows_all(buffer: usize) -> bool {
        SELECTIONS
            .iter()
            .any(|s| s.has(buffer) && s.clock().source() == Source::Pmu)
    }

    fn must_prepare(buffer: usize) -> bool {
        Selection::of_this_task().is_some_and(|s| s.has(buffer) && !s.prepared.swap(true, SeqCst))
    }

    /// No record may be stamped before the scheduler hooks keep the clock in order.
    fn prepare() {
        // If memory is short, the poller tries again.
        let _ = Scheduler::update();
    }

    fn show(instance: usize, text: &mut [u8], length: usize) -> usize {
        let room = ClockId::ALL
            .iter()
            .map(|clock| clock.name().len() + 1)
            .sum();
        let Some(mut menu) = Menu::new(text, length, room) else {
            return length;
        };
        // If our probes missed a change to another clock, the kernel no longer shows the carrier
        // as selected. The kernel is right then, and our name gets no brackets.
        let selected = SELECTIONS
            .iter()
            .find(|s| s.in_force() && s.instance.load(SeqCst) == instance)
            .map(Selection::clock)
            .filter(|&clock| menu.deselect(carrier(clock).to_bytes()));
        for clock in ClockId::ALL {
            if selected == Some(clock) || clocks::is_offered(clock) {
                menu.add(clock.name().as_bytes(), selected == Some(clock));
            }
        }
        menu.finish()
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_selection)]
mod tests {
    use super::*;

    // Buffers and instances are only compared, and none has such an address.
    const INSTANCE: usize = 1;
    const BUFFER: usize = 2;
    const SNAPSHOT: usize = 3;

    /// Writes our name, and gives the clock to these buffers. Tells whether the write succeeded.
    fn select(skipped: &[usize], emptied: &[usize]) -> Option<(&'static Selection, bool)> {
        let selection = Selection::begin(INSTANCE, (ClockId::CyclesRaw, usize::MAX))?;
        for buffer in skipped {
            Hooks::skips_set_clock(*buffer).then_some(())?;
            if emptied.contains(buffer) {
                Hooks::set_clock(*buffer)?;
            }
        }
        Some((selection, Hooks::selected(selection)))
    }

    fn is_held(selection: Option<(&Selection, bool)>) -> bool {
        selection.is_some_and(|(selection, _)| selection.taken.load(SeqCst))
    }

    #[test]
    fn the_last_buffer_lets_go() {
        let selection = select(&[BUFFER, SNAPSHOT], &[BUFFER, SNAPSHOT]);
        assert!(selection.is_some_and(|(_, succeeded)| succeeded));
        Hooks::free(SNAPSHOT);
        assert!(is_held(selection));
        // Another clock is selected.
        assert!(!Hooks::skips_set_clock(BUFFER));
        assert!(!is_held(selection));
    }

    #[test]
    fn a_write_fails_if_a_buffer_missed_the_clock() {
        let selection = select(&[BUFFER, SNAPSHOT], &[BUFFER]);
        assert!(selection.is_some_and(|(_, succeeded)| !succeeded));
        Hooks::free(BUFFER);
        assert!(!is_held(selection));
        assert!(select(&[], &[]).is_some_and(|(_, succeeded)| !succeeded));
    }
}
