// SPDX-License-Identifier: GPL-2.0

//! Finds out how much of a stretch ran, and which task ran it.
//!
//! Nearly every stretch is *calm*: it lies between two calls' events of one task and one context,
//! and holds no step, stop or fold. A run of those needs none of the other checks.

use super::stack::Stack;
use super::steps::Stretch;
use super::{Call, Calls, Cycles, Doubt, Last, Moment};
use anyhow::Result;
use pmuclock_formats::tracedat::{graph::Kind, Context, Decoded, Event};

/// An exit's `rettime` is always on the clock `local`. If its stamp is this close to that, then the
/// trace clock has been switched to one of nanoseconds.
const SAME_CLOCK_NS: u64 = 50_000_000;

impl Calls<'_> {
    /// Does what [`Self::feed`] would with the first of `events`, for as long as their stretches
    /// are calm, and gives back the rest. It is several times as quick. It takes none from a
    /// recording with counted events or marks, and does not keep [`Self::stretch`].
    #[inline(never)]
    pub fn feed_calm<'e>(
        &mut self,
        mut events: &'e [Decoded],
        mut each: impl FnMut(&Call),
    ) -> &'e [Decoded] {
        if self.counting.is_some() || self.user.is_some() || self.watch_clock {
            return events;
        }
        while let Some(first) = events.first() {
            let (cpu, pid, context) = (first.cpu, first.pid(), first.context());
            let mut task = self.task_on(cpu);
            let stays = task.cpu.is_running(task.stack, cpu, pid) && !task.cpu.switched_clock;
            let last = task
                .cpu
                .last
                .filter(|last| stays && last.context == context);
            let Some(Last { mut stamp, .. }) = last else {
                break;
            };
            let steps = task.cpu.steps.as_ref();
            let until = steps.map_or(u64::MAX, |steps| steps.calm_until(pid == 0));
            let (mut ran, count) = (Cycles::default(), events.len());
            while let [event, rest @ ..] = events {
                if !event.is_like(first) || event.stamp <= stamp || event.stamp > until {
                    break;
                }
                let (gross, kind) = (event.stamp - stamp, event.kind);
                let now = Moment {
                    cpu,
                    stamp: event.stamp,
                };
                match kind {
                    Kind::Entry { address, depth } => {
                        let cycles = task.cpu.deduction.apply(gross, kind, false);
                        ran.add(task.spend(cycles, context));
                        task.enter(now, context, address, depth);
                    }
                    Kind::Exit {
                        address,
                        depth,
                        called,
                        returned,
                    } => {
                        let cycles = task.cpu.deduction.apply(gross, kind, false);
                        ran.add(task.spend(cycles, context));
                        if task.find(address, depth) {
                            task.finish(now, pid, returned.saturating_sub(called), &mut each);
                        }
                    }
                    _ => break,
                }
                (stamp, events) = (event.stamp, rest);
            }
            if events.len() == count {
                break;
            }
            task.findings.events += (count - events.len()) as u64;
            if pid != 0 && !task.stack.is_recorder {
                task.findings.ran.add(ran);
            }
            task.cpu.last = last.map(|last| Last { stamp, ..last });
            task.stack.stamp = stamp;
        }
        events
    }

    /// Charges the stretch that ends at `event`, whatever has happened in it.
    #[inline(always)]
    pub(super) fn charge(&mut self, event: &Event, kind: Kind) -> Result<()> {
        let (cpu, pid) = (&self.cpus[event.cpu as usize], event.pid());
        let (last, stays) = (
            cpu.last,
            cpu.is_running(&self.stacks[cpu.stack], event.cpu, pid),
        );
        if !stays {
            self.change_task(event);
        }
        let goes_back = self.is_pmu && last.is_some_and(|last| event.stamp < last.stamp);
        let in_nanoseconds = self.watch_clock
            && match (&self.switched_stamps, kind) {
                (Some(stamps), _) => stamps.contains(&event.stamp),
                (None, Kind::Exit { returned, .. }) => {
                    returned.abs_diff(event.stamp) < SAME_CLOCK_NS
                }
                (None, _) => false,
            };
        let (count, away) = (self.count, self.away);
        let mut task = self.task_on(event.cpu);
        task.stack.stamp = event.stamp;
        if task.cpu.switched_clock || in_nanoseconds || goes_back {
            task.cpu.switched_clock = true;
            task.findings.switched_cpus.insert(event.cpu);
            task.findings.switch_located |= in_nanoseconds;
            task.stack.doubt(Doubt::SwitchedClock);
            return Ok(());
        }

        let stretch = match &mut task.cpu.steps {
            Some(steps) => steps.advance(event.stamp)?,
            None => Stretch::default(),
        };
        let Some(last) = last else {
            self.stretch = Cycles::default();
            return Ok(());
        };
        let top = task.stack.frames.last().map(|top| top.path.context);
        if stretch.blind && matches!(kind, Kind::Switch { .. }) {
            task.findings.blind_switches += u64::from(top.is_some());
            return Ok(());
        }
        let elapsed = event.stamp.saturating_sub(last.stamp);
        let ran = elapsed.saturating_sub(stretch.stepped + away.0);
        let gross = count.map_or(ran, |count| count.saturating_sub(last.count));
        let mut cycles = task.cpu.deduction.apply(gross, kind, ran == 0);
        cycles.unsure += away.1;
        if stretch.unhooking {
            cycles = cycles.halved();
            task.cpu.unhooked = event.stamp;
        }
        let context = last.context.min(event.context());
        if task.stack.runs_trap() && !task.paths.gross && context == Context::Task {
            cycles = task.cpu.deduction.of_recording(cycles);
        }
        let cycles = task.spend(cycles, context);
        if stretch.stopped && top.is_some() {
            task.findings.stopped_cpus.insert(event.cpu);
            task.stack.doubt(Doubt::StoppedCounter);
        } else if stretch.blind && pid == 0 && top == Some(Context::Task) {
            task.stack.doubt(Doubt::UnseenStep);
        } else if (stays || top.is_some()) && pid != 0 && !task.stack.is_recorder {
            task.findings.ran.add(cycles);
        }
        self.stretch = cycles;
        Ok(())
    }

    /// Switches `event`'s CPU to the stack of `event`'s task, and frees the old stack if it can.
    fn change_task(&mut self, event: &Event) {
        let cpu = &mut self.cpus[event.cpu as usize];
        let old = &mut self.stacks[cpu.stack];
        let left_here = old.cpu == event.cpu && cpu.last.is_some();
        if left_here && (cpu.died || (old.frames.is_empty() && !old.in_trap)) {
            if let Some(key) = old.key.take() {
                self.findings.unpaired += old.clear();
                self.by_task.remove(&key);
                self.spare.push(cpu.stack);
            }
        }
        cpu.died = false;

        let pid = event.pid();
        let key = (pid, (pid == 0 || self.unordered).then_some(event.cpu));
        cpu.stack = *self.by_task.entry(key).or_insert_with(|| {
            self.spare.pop().unwrap_or_else(|| {
                self.stacks.push(Stack::default());
                self.stacks.len() - 1
            })
        });
        let stack = &mut self.stacks[cpu.stack];
        if let Some(top) = stack.frames.last_mut() {
            top.cost.switches += 1;
            top.cost.migrations += u64::from(stack.cpu != event.cpu);
            if self.lost_until >= Some(stack.stamp) {
                // Its open calls may have returned among the lost events, so drop them.
                self.findings.unpaired += stack.clear();
            } else if cpu.next != Some(pid) {
                stack.doubt(Doubt::UnseenSwitch);
            } else if self.unordered && pid != 0 {
                stack.doubt(Doubt::RawClock);
            }
        }
        let kind = |cpu| self.trace.note.as_ref()?.lists.cores.get(&cpu);
        if stack.cpu != event.cpu && kind(stack.cpu) != kind(event.cpu) {
            stack.frames.iter_mut().for_each(|frame| frame.mixed = true);
        }
        (stack.key, stack.cpu) = (Some(key), event.cpu);
        stack.is_recorder = self.recorder.contains(&pid);
    }
}
