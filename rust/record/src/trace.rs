// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record` without `--perf`: a trace.dat of two buffers, one for the events
//! and one for the sync records and the note. With `--count`, a third has the counts.

use super::{
    calibrate, child,
    copy::{Copier, Lane, COUNTS, EVENTS, SYNC},
    counts::{self, Wanted},
    disk::Disk,
    files::Files,
    fold::{Folder, Sample},
    handover::Untraced,
    instance::{Instance, Pipe},
    journal::{self, Journal},
    lock,
    probes::Probes,
    sampler::Sampler,
    setup::Buffers,
    subject::Subject,
    sync,
    tables::{self, Tables},
    traps,
    watch::{self, Watch},
    Args,
};
use crate::say;
use anyhow::{ensure, Context, Result};
use pmuclock_analysis::overhead::Census;
use pmuclock_formats::{
    tracedat::graph::Layout,
    tracedat::{counts::SUFFIX, write::Part, Lists, Measurement, Note, Symbols},
};
use std::{
    fs::File,
    path::Path,
    process::{self, ExitStatus},
    sync::{mpsc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// More threads than this would only wait for the disk.
const MAX_COPIERS: usize = 32;
/// The longest that a copier sleeps between two reads of a buffer.
const PAUSE: Duration = Duration::from_millis(10);
/// The same in a flight recording, where it copies only the sync records.
const SYNC_PAUSE: Duration = Duration::from_millis(50);

/// The other machines that are recorded at the same time, as this one sees them. The methods are
/// called in this order.
pub trait Partners {
    /// Nothing on this machine has been changed yet.
    fn connect(&mut self, _output: &Path) -> Result<()> {
        Ok(())
    }
    /// Only the switching on of the events is left to do.
    fn before_start(&mut self, _: &mut Lists) -> Result<()> {
        Ok(())
    }
    fn after_start(&mut self, _: &mut Lists) -> Result<()> {
        Ok(())
    }
    /// It is asked several times a second. An error ends the recording early.
    fn is_over(&mut self) -> Result<bool> {
        Ok(false)
    }
    fn before_stop(&mut self, _: &mut Lists) {}
    fn after_stop(&mut self, _: &mut Lists) {}
    /// The trace.dat is whole, and may get attachments.
    fn finish(&mut self, _file: &File) -> Result<()> {
        Ok(())
    }
}

/// A machine that is recorded by itself.
pub struct Alone;

impl Partners for Alone {}

/// How a recording ended.
pub struct Ending {
    /// That of the command or of perf, if one was run.
    pub status: Option<ExitStatus>,
    pub early: bool,
}

pub fn record(args: &Args, partners: &mut dyn Partners) -> Result<Ending> {
    let path = args.output.as_deref().unwrap_or(Path::new("trace.dat"));
    let wanted = counts::wanted(args)?;
    let probes = Probes::find(&args.graph)?;
    let mut subject = Subject::new(args)?;
    let files = Files::create(args, path, true)?;
    let disk = Mutex::new(Disk::new(
        files.spool.as_file().try_clone()?,
        files.reserve,
    )?);
    let (journal, file) = (files.journal, files.output.open()?);
    partners.connect(path)?;

    let sampler = args
        .perf
        .as_ref()
        .map(|options| Sampler::new(options, path));
    let sampler = sampler.transpose()?;
    let (note, [lost, lost_syncs]) = session(
        args,
        &wanted,
        &probes,
        sampler.as_ref(),
        &journal,
        &disk,
        (&mut subject, partners),
    )?;
    let disk = disk.into_inner().unwrap_or_else(PoisonError::into_inner);
    let spool = disk.into_spool();
    if !journal.close() {
        let is_untouched = file.metadata()?.len() == 0;
        ensure!(is_untouched, "cannot finish {}", path.display());
        journal::finish(spool, &file)?;
    }
    drop(files.spool);
    files.output.commit()?;

    if !args.is_joint() {
        say!("wrote {}", path.display());
    }
    if !note.lists.folded.is_empty() {
        say!(
            "{} small, hot functions are folded into their callers: \
             the report lists them, and --no-fold traces them all",
            note.lists.folded.len()
        );
    }
    if lost > 0 && !args.flight_recorder {
        let remedy = "use a larger --buffer-kb, or trace less with --graph";
        say!("warning: {lost} events were lost: {remedy}");
    }
    if lost_syncs > 0 {
        say!("warning: {lost_syncs} sync records were lost: use a larger --sync-buffer-kb");
    }
    let status = subject.finish()?;
    let embedded = sampler.map_or(Ok(()), |sampler| sampler.embed(&file));
    partners.finish(&file)?;
    embedded.with_context(|| format!("{} has the trace, but no samples", path.display()))?;
    let early = note.ended_early.is_some();
    Ok(Ending { status, early })
}

/// What the parts of a recording share.
struct Session<'a> {
    args: &'a Args,
    sampler: Option<&'a Sampler>,
    buffers: &'a Buffers,
    disk: &'a Mutex<Disk>,
    sample: &'a Sample,
    layout: &'a Layout,
    symbols: &'a Symbols,
    /// This is `None` if no functions are traced, or the tracer's cost cannot be measured.
    folder: Option<Folder<'a>>,
    note: Note,
}

/// Fills the spool. Gives the note, and how many events and sync records the kernel overwrote.
fn session(
    args: &Args,
    wanted: &Wanted,
    probes: &Probes,
    sampler: Option<&Sampler>,
    journal: &Journal,
    disk: &Mutex<Disk>,
    (subject, partners): (&mut Subject, &mut dyn Partners),
) -> Result<(Note, [u64; 2])> {
    let calibrates = args.traces_functions() && calibrate::is_possible();
    if args.traces_functions() && !calibrates {
        say!("warning: the loaded module is too old to measure the tracer's cost: load it again");
    }
    // Where this cannot be measured, the report has a wider error.
    let untraced = calibrates.then(|| Untraced::measure(args.clock).ok());
    let buffers = Buffers::new(args, wanted, probes, journal, calibrates)?;
    let Buffers { events, syncs, .. } = &buffers;
    let handovers = match untraced.flatten() {
        Some(untraced) => untraced.traced(args, events)?.zip(Some(untraced)),
        None => None,
    };
    buffers.enable_chosen()?;
    let tables = Tables::start(journal, &mut lock(disk), &buffers.recorded())?;
    lock(disk).add(&Part::clock(args.clock.name()))?;
    // trace-cmd wants a top-level buffer in every file.
    let top = (!events.name.is_empty()).then(Instance::top);
    let top = top.iter().map(|top| (0, top));
    for (number, instance) in top.chain([(EVENTS, events), (SYNC, syncs)]) {
        let (clock, page_size) = (args.clock.name(), instance.page_size());
        lock(disk).add(&Part::buffer(number, &instance.name, clock, page_size))?;
    }
    if !wanted.is_empty() {
        let name = format!("pmuclock-{}{SUFFIX}", process::id());
        lock(disk).add(&Part::buffer(
            COUNTS,
            &name,
            args.clock.name(),
            events.page_size(),
        ))?;
    }

    let symbols = match calibrates {
        true => tables.symbols(),
        false => Symbols::default(),
    };
    let folder =
        calibrates.then(|| Folder::new(events, &symbols, buffers.named.clone(), args.folds()));
    let (sample, layout) = (Sample::default(), layout()?);
    let mut session = Session {
        args,
        sampler,
        buffers: &buffers,
        disk,
        sample: &sample,
        layout: &layout,
        symbols: &symbols,
        folder: folder.transpose()?,
        note: Note {
            origin: sync::origin()?,
            clock: args.clock.name().into(),
            counted: buffers.counters.names.clone(),
            flight_recorder: args.flight_recorder,
            ..Note::default()
        },
    };
    session.note.lists.lacks.extend(buffers.lacks.clone());
    session.note.lists.cores = crate::cpus::kinds();
    session.note.lists.sampled = sampler.is_some();
    session.note.lists.user.functions = probes.names();
    session.note.lists.user.hides_calls = args.limits_calls();
    let regions = sync::regions_reported();
    child::check_not_interrupted()?;
    events.write("current_tracer", args.tracer())?;
    let pipes = [events.pipes()?, syncs.pipes()?];
    if let Some(folder) = session.folder.as_mut().filter(|_| args.folds()) {
        folder.add_pending(calibrate::watch_switches(events, &pipes[0], &layout)?);
    }
    session.calibrate(0, &pipes[0])?;
    buffers
        .counters
        .check_measured(session.note.lists.counted_overhead.len())?;
    session.note.lists.scheduler = handovers.and_then(|(traced, untraced)| {
        let call = session.note.lists.overhead.get(&(untraced.cpu, 0))?;
        traced.beyond(&untraced.handovers, call)
    });
    let mut lanes = session.lanes(&pipes);
    // However soon the recorder is killed, the file must say that it is not complete.
    session.write_note()?;
    let mut copier = Copier::new(disk, &sample);
    for lane in &mut lanes[pipes[0].len()..] {
        copier.drain(lane)?;
    }
    session.stream(&mut lanes, subject, partners)?;

    let (of_events, of_syncs) = lanes.split_at_mut(pipes[0].len());
    // From here on, nothing is a reason to give up what has been recorded.
    session.attempt(sync::request());
    for lane in of_events {
        session.attempt(copier.drain(lane));
    }
    if buffers.counters.overflowed() {
        say!("warning: the counts of some events were lost: use a larger --buffer-kb");
    }
    let lost = [events, syncs].map(|it| it.stats("overrun").flat_map(|n| n.parse::<u64>()).sum());
    for instance in [events, syncs] {
        session.attempt(tables::add_statistics(&mut lock(disk), instance));
    }
    session.attempt(tables.finish(journal, &mut lock(disk)));
    session.attempt(lock(disk).check());
    session.note.lists.user.has_regions = sync::regions_reported() != regions;
    if session.note.ended_early.is_none() {
        let measured = session.calibrate(1, &pipes[0]);
        session.attempt(measured);
    }
    session.note.complete = true;
    let noted = session.write_note();
    session.attempt(noted.and_then(|()| syncs.write("tracing_on", "0")));
    for lane in of_syncs {
        session.attempt(copier.drain(lane));
    }
    Ok((session.note, lost))
}

fn layout() -> Result<Layout> {
    let names = [
        ("ftrace", "funcgraph_entry"),
        ("ftrace", "funcgraph_exit"),
        ("sched", "sched_switch"),
    ];
    let format = |&(system, name)| Instance::top().format(system, name);
    let formats = Vec::from_iter(names.iter().filter_map(format));
    Layout::of(|_, name| formats.iter().find(|format| format.name == name))
}

impl<'a> Session<'a> {
    /// Notes a failure as the reason why the recording ends early. Only the first reason is kept.
    fn attempt(&mut self, result: Result<()>) {
        if let (Err(error), None) = (result, &self.note.ended_early) {
            say!("the recording ends here, because {error:#}");
            self.note.ended_early = Some(format!("because {error:#}"));
        }
    }

    fn write_note(&mut self) -> Result<()> {
        if let Some(folder) = &self.folder {
            self.note.lists.lacks.extend(folder.lack());
            self.note.lists.looks_up = folder.looks_up();
        }
        self.buffers.syncs.mark(self.note.markers())
    }

    /// Measures the tracer's cost. `turn` is 0 before the subject runs, and 1 afterwards.
    fn calibrate(&mut self, turn: u32, pipes: &[Pipe]) -> Result<()> {
        let lists = &mut self.note.lists;
        if self.folder.is_some() {
            for (cpu, costs) in calibrate::run(self.buffers, pipes, self.layout, self.symbols)? {
                let mut costs = costs.into_iter().map(|cost| ((cpu, turn), cost));
                lists.overhead.extend(costs.next());
                for (event, cost) in costs.enumerate() {
                    lists
                        .counted_overhead
                        .entry(event)
                        .or_default()
                        .extend([cost]);
                }
            }
        }
        let (kernel, unit) = ((self.layout, self.symbols), self.args.clock.unit());
        let roots = traps::measure(self.buffers, pipes, kernel, (unit, turn), lists)?;
        if let Some(folder) = &mut self.folder {
            folder.keep(roots);
        }
        Ok(())
    }

    /// Makes a lane for each CPU of each buffer. The lanes of the events come first.
    fn lanes<'b>(&self, pipes: &'b [Vec<Pipe>; 2]) -> Vec<Lane<'b>>
    where
        'a: 'b,
    {
        let sizes = [&self.buffers.events, &self.buffers.syncs].map(|it| it.size_kb().unwrap_or(0));
        let overhead = &self.note.lists.overhead;
        let typical = Measurement::pool(overhead.values()).filter(|_| self.args.folds());
        let of_events = pipes[0].iter().map(|pipe| {
            let mut lane = Lane::new(EVENTS, pipe, sizes[0]);
            let own = |typical| overhead.get(&(pipe.cpu, 0)).copied().unwrap_or(typical);
            lane.counters = Some(&self.buffers.counters);
            lane.census = typical.map(|typical| Census::new(self.layout, own(typical)));
            lane
        });
        let of_syncs = pipes[1].iter().map(|pipe| Lane::new(SYNC, pipe, sizes[1]));
        of_events.chain(of_syncs).collect()
    }

    /// Records until the subject ends or something goes wrong, and leaves the events off.
    fn stream(
        &mut self,
        lanes: &mut [Lane],
        subject: &mut Subject,
        partners: &mut dyn Partners,
    ) -> Result<()> {
        let (skipped, pause) = match self.args.flight_recorder {
            true => (lanes.len() / 2, SYNC_PAUSE),
            false => (0, PAUSE),
        };
        let count = thread::available_parallelism().map_or(1, |n| n.get().min(MAX_COPIERS));
        let mut shares = Vec::from_iter((0..count).map(|_| Vec::new()));
        for (index, lane) in lanes.iter_mut().skip(skipped).enumerate() {
            shares[index % count].push(lane);
        }
        let (disk, sample, events) = (self.disk, self.sample, &self.buffers.events);
        thread::scope(|scope| {
            let (mut stops, mut copiers) = (Vec::new(), Vec::new());
            for share in &mut shares {
                let ((stop, stopped), (tell, told)) = (mpsc::channel(), mpsc::channel());
                scope.spawn(move || {
                    let _ = tell.send(super::thread_id());
                    Copier::new(disk, sample).stream(share, pause, stopped);
                });
                stops.push(stop);
                copiers.push(told.recv()?);
            }
            // Tracing the copiers would give them more to copy, without end.
            let list = Vec::from_iter(copiers.iter().map(u32::to_string)).join(" ");
            for filter in events.having(["set_ftrace_notrace_pid", "set_event_notrace_pid"]) {
                events.write(filter, &list)?;
            }
            let mut lists = Lists::default();
            copiers.push(process::id());
            lists.recorder.extend(copiers);
            self.buffers.syncs.mark(lists.markers())?;
            self.note.lists.recorder = lists.recorder;
            partners.before_start(&mut self.note.lists)?;
            sync::request()?;
            let watch = Watch::new(events, self.args.traces_functions());
            sample.renew();
            let perf = self
                .sampler
                .map(|it| anyhow::Ok((it.command(self.args, events)?, || it.has_begun())));
            subject.start(events, perf.transpose()?)?;
            self.note.lists.recorder.extend(subject.perf());
            let began = Instant::now();
            partners.after_start(&mut self.note.lists)?;
            let result = self.follow(subject, partners, watch);
            partners.before_stop(&mut self.note.lists);
            let _ = events.write("tracing_on", "0");
            partners.after_stop(&mut self.note.lists);
            if result.is_err() && self.args.is_joint() {
                subject.end();
            }
            self.attempt(result);
            if let Some(why) = &mut self.note.ended_early {
                *why = format!("after {:.1} s, {why}", began.elapsed().as_secs_f64());
            }
            Ok(())
        })
    }

    fn follow(
        &mut self,
        subject: &mut Subject,
        partners: &mut dyn Partners,
        mut watch: Watch,
    ) -> Result<()> {
        let (mut pause, mut is_ending) = (PAUSE, false);
        super::keep_up(pause);
        loop {
            let mut ended = subject.wait(pause)?;
            if !(ended || is_ending) && partners.is_over()? {
                (ended, is_ending) = (subject.end(), true);
            }
            if ended || watch.checked.elapsed() >= watch::PERIOD {
                watch.check(&mut self.note)?;
            }
            lock(self.disk).check()?;
            if ended {
                return Ok(());
            }
            // While there is nothing new to fold, look less and less often.
            pause = match self.fold()? {
                true => PAUSE,
                false => (pause + pause / 4).min(watch::PERIOD),
            };
        }
    }

    /// Stops tracing the functions that have turned out small, and tells whether there were any.
    fn fold(&mut self) -> Result<bool> {
        let Some(folder) = self.folder.as_mut().filter(|_| self.args.folds()) else {
            return Ok(false);
        };
        let mut folded = folder.choose(self.sample);
        folded.retain(|name| self.note.lists.folded.insert(name.clone()));
        if folded.is_empty() {
            return Ok(false);
        }
        let lists = Lists {
            folded,
            ..Lists::default()
        };
        // The file must list them even if this process is killed.
        self.buffers.syncs.mark(lists.markers())?;
        folder.leave_out(&lists.folded, &self.buffers.syncs)?;
        self.sample.renew();
        Ok(true)
    }
}
