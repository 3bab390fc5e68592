// SPDX-License-Identifier: GPL-2.0

//! Everything that makes a read hard, at once: sampling from the PMU's interrupt, multiplexing, and
//! the function and function_graph tracers over the whole kernel.

use crate::{
    perf::Ring,
    prelude::*,
    sampling::{expect_ascending, expect_within},
};

const SOURCES: &str = "/sys/bus/event_source/devices";
/// Slow enough that an emulated CPU gets out of one traced interrupt before the next.
const SAMPLE_MS: u64 = 40;
const ROTATION_MS: &str = "40";

struct Cpu {
    number: usize,
    watch: Watch,
    ring: Ring,
    rivals: Vec<Event>,
    /// Raw counts: at the start, and a round ago.
    first: u64,
    last: u64,
}

pub struct Siege {
    cpus: Vec<Cpu>,
    cycles: Device,
    stamp: u64,
    tracers: Vec<Instance>,
    samples: usize,
}

impl Siege {
    /// Call this with the module loaded.
    pub fn begin(tracers: &[(&str, &str)]) -> Result<Self> {
        for source in file::names(SOURCES) {
            if source == "cpu" || file::exists(format!("{SOURCES}/{source}/cpus")) {
                undo::set(
                    &format!("{SOURCES}/{source}/perf_event_mux_interval_ms"),
                    ROTATION_MS,
                )?;
            }
        }
        let raw = Device::open(RAW)?;
        let cpu = |number| {
            let mut watch = Watch::new(number)?;
            let first = watch.read()?;
            let attr = Attr::cycles()
                .period(SAMPLE_MS * pmu::speed(wait::spin)?)
                .pinned();
            let ring = attr.clock(raw.id()).on_cpu(number)?.ring()?;
            let rivals =
                (0..pmu::free_counters(number)? + 2).map(|_| Attr::cycles().on_cpu(number));
            let rivals = rivals.collect::<Result<_>>()?;
            Ok(Cpu {
                number,
                watch,
                ring,
                rivals,
                first,
                last: first,
            })
        };
        let cpus = cpu::online().into_iter().map(cpu).collect::<Result<_>>()?;
        let instances = tracers.iter().map(|(_, clock)| Instance::on(clock));
        let instances = instances.collect::<Result<Vec<_>>>()?;
        for (instance, (tracer, _)) in instances.iter().zip(tracers) {
            // Nothing is recorded until all are set up, which saves much time.
            instance.write("tracing_on", "0")?;
            instance.write("buffer_size_kb", "64")?;
            instance.write("current_tracer", tracer)?;
        }
        instances
            .iter()
            .try_for_each(|instance| instance.write("tracing_on", "1"))?;
        Ok(Self {
            cpus,
            cycles: Device::open(CYCLES)?,
            stamp: 0,
            tracers: instances,
            samples: 0,
        })
    }

    /// Visits every CPU, and checks its clocks and the samples since the last visit.
    pub fn round(&mut self, mut pass_time: impl FnMut()) -> Result<()> {
        for cpu in &mut self.cpus {
            for _ in 0..4 {
                cpu.watch.read()?;
                let stamp = self.cycles.read()?;
                ensure!(
                    stamp >= self.stamp,
                    "pmu_cycles went back by {}",
                    self.stamp - stamp
                );
                self.stamp = stamp;
                pass_time();
            }
            let (next, samples) = (cpu.watch.read()?, cpu.ring.records()?);
            let stamps = samples.iter().map(|sample| sample.stamp);
            expect_ascending(cpu.last, stamps, cpu.watch.read()?).context("perf's samples")?;
            cpu.last = next;
            self.samples += samples.len();
        }
        Ok(())
    }

    /// The cycles of the CPU that has counted the fewest.
    pub fn cycles(&self) -> u64 {
        self.cpus
            .iter()
            .map(|cpu| cpu.last - cpu.first)
            .min()
            .unwrap_or(0)
    }

    /// Checks that every part took place, and that the module never had to refuse a leap.
    pub fn end(mut self) -> Result<()> {
        self.tracers
            .iter()
            .try_for_each(|tracer| tracer.write("tracing_on", "0"))?;
        let mut records = 0;
        for cpu in &mut self.cpus {
            // `pmu_cycles` is never below the raw count, so it bounds the records of both.
            let end = cpu.watch.read().and_then(|_| self.cycles.read())?;
            for tracer in &self.tracers {
                let stamps = tracer.stamps(cpu.number)?;
                records += stamps.len();
                expect_within(cpu.first, &stamps, end)
                    .with_context(|| format!("trace records on CPU {}", cpu.number))?;
            }
            for rival in &cpu.rivals {
                ensure!(
                    rival.count()? > Some(0),
                    "perf did not multiplex on CPU {}",
                    cpu.number
                );
            }
            status::expect(&format!("counter.cpu{}.leaps", cpu.number), "0")?;
        }
        let overflows = self.cycles() / pmu::overflow_period();
        note!(
            "{overflows} overflows a CPU, {} samples, the last {records} trace records",
            self.samples
        );
        ensure!(self.samples > 0, "no samples");
        Ok(())
    }
}
