// SPDX-License-Identifier: GPL-2.0

//! What can happen to a guest, each followed by round trips. They share one boot, so each leaves
//! the guest as it found it: synchronised, with a [`Steady`] that has had the clock open throughout.

use nix::kmod::{finit_module, ModuleInitFlags};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};
use testlib::{
    clock::nanoseconds,
    mapping::Mapping,
    nested::{agent, stamper::Way, trips::Trips, Guest, Options},
    page::{self, Page},
    power,
    prelude::*,
    steady::Steady,
    timekeeper::{self, Slew},
};

/// Its name, and what it does.
pub type Scenario = (&'static str, fn(&mut Stage) -> Result<()>);

macro_rules! scenarios {
    ($($name:ident),*) => { &[$((stringify!($name), $name)),*] };
}

/// In the guest, the number of its second vCPU. On x86 that is the first core of the second socket,
/// with APIC id 4, which newer kernels number by its place and older ones by its arrival.
fn second(_: ()) -> Result<usize> {
    wait::until("the vCPU", || Ok(cpu::list("present").len() > 1))?;
    cpu::list("present").pop().context("no CPU is present")
}

/// The scenarios that need no second boot.
pub const QUICK: &[Scenario] = scenarios![
    second_vcpu,
    own_clock_fails,
    reads_cause_no_exits,
    own_cycles,
    repinning,
    pause,
    slew,
    clocksource_switch,
    replug_and_skew,
    counter_write
];

/// The scenarios that boot a guest again.
pub const SLOW: &[Scenario] = scenarios![reboot, two_guests];

/// 9p does not survive this one.
pub const SUSPEND: &[Scenario] = scenarios![second_vcpu, host_suspend];

pub struct Stage {
    guest: Guest,
    /// How many round trips follow each scenario.
    trips: u64,
}

impl Stage {
    /// Loads the module, and boots the guest.
    pub fn new(options: Options, trips: u64) -> Result<Self> {
        module::load()?;
        let guest = Guest::boot(options)?;
        let mut stage = Self { guest, trips };
        status::expect("host.state", "serving")?;
        stage.watch()?;
        Ok(stage)
    }

    /// Makes `first` round trips in each way, and then `trips` after each scenario. It ends
    /// with an unplug.
    pub fn play(first: u64, trips: u64, scenarios: &[Scenario]) -> Result<()> {
        // On x86 the second vCPU comes later, into the second socket.
        // With TSC_ADJUST, Linux would undo a write of the TSC.
        let (cpus, qemu) = match cfg!(target_arch = "x86_64") {
            true => (
                "1,maxcpus=6,sockets=2,cores=3",
                &["-cpu", "host,-tsc-adjust"][..],
            ),
            false => ("2", &[][..]),
        };
        let options = Options {
            cpus,
            qemu,
            ..Options::default()
        };
        let mut stage = Self::new(options, trips)?;
        for way in Way::ALL {
            Trips::new(first, way).expect_inside(&mut stage.guest, "after boot")?;
        }
        println!("    KTAP version 1\n    1..{}", scenarios.len());
        for (number, (name, scenario)) in (1..).zip(scenarios) {
            match scenario(&mut stage).map_err(|error| error.downcast::<Skip>()) {
                Ok(()) => println!("    ok {number} {name}"),
                Err(Ok(why)) => println!("    ok {number} {name} # SKIP {why}"),
                Err(Err(error)) => return Err(error.context(*name)),
            }
        }
        if cfg!(target_arch = "aarch64") {
            return skew(&mut stage);
        }
        stage.unplug("pmuclock")
    }

    fn watch(&mut self) -> Result<()> {
        self.guest.await_status("kvm_host.state", "synchronised")?;
        self.guest.call((), |()| Steady::new().map(agent::keep))
    }

    /// Compares the clock with the guest's own. That one stops in a pause, so do not call this then.
    fn expect_advancing(&mut self) -> Result<()> {
        self.guest
            .call((), |()| with_steady(Steady::expect_advancing))
    }

    /// The clock must be right at once: the round trips do not wait for the module to notice a change.
    fn check(&mut self, when: &str, change: impl Fn(&mut Trips)) -> Result<()> {
        for way in Way::ALL {
            // The ways differ only in who calls the clock, so reads take the most.
            let count = if matches!(way, Way::Read) {
                self.trips
            } else {
                self.trips / 10
            };
            let mut trips = Trips::new(count, way);
            change(&mut trips);
            trips.expect_inside(&mut self.guest, when)?;
        }
        self.guest.call((), |()| {
            with_steady(Steady::read)?;
            status::wait_for("kvm_host.state", "synchronised").map(drop)
        })
    }

    fn after(&mut self, what: &str) -> Result<()> {
        self.check(&format!("after {what}"), |_| ())
    }

    fn expect_holdover(&mut self, word: &str) -> Result<()> {
        self.guest.await_status("kvm_host.cpu0", word)?;
        self.guest
            .call((), |()| status::expect("kvm_host.state", "unsynchronised"))?;
        self.expect_advancing()
    }

    fn unplug(&mut self, id: &str) -> Result<()> {
        self.guest.monitor(&format!("device_del {id}"))?;
        self.expect_holdover("no-page")
    }

    fn discard(&mut self, id: &str) -> Result<()> {
        self.unplug(id)?;
        self.guest.drop_backend(id)
    }
}

fn with_steady<T>(work: fn(&mut Steady) -> Result<T>) -> Result<T> {
    let mut steady = agent::take()?;
    let result = work(&mut steady);
    agent::keep(steady);
    result
}

fn second_vcpu(stage: &mut Stage) -> Result<()> {
    if cfg!(target_arch = "x86_64") {
        stage
            .guest
            .monitor("device_add host-x86_64-cpu,socket-id=1,core-id=0,thread-id=0")?;
    }
    let second = stage.guest.call((), second)?;
    stage.guest.call(second, |second| {
        let online = cpu::hotplug_file(second);
        wait::until("the vCPU", || Ok(file::exists(&online)))?;
        file::write(&online, "0")?;
        status::expect(&format!("kvm_host.cpu{second}"), "offline")?;
        file::write(&online, "1")
    })?;
    stage.check("on a hot-plugged vCPU", |trips| trips.vcpu = second)?;
    stage.guest.call(second, |second| {
        status::expect(&format!("page.cpu{second}.slot"), "1")
    })
}

fn own_clock_fails(stage: &mut Stage) -> Result<()> {
    for way in Way::ALL {
        let trips = Trips {
            clock: "mono_raw",
            ..Trips::new(100, way)
        };
        let outcome = trips.run(&mut stage.guest)?;
        note!("the guest's own mono_raw, {way:?}: {outcome}");
        ensure!(outcome.outside == trips.count, "the control passed");
    }
    Ok(())
}

/// Interrupts make a guest exit now and then, so the control spins for as long as the reads took.
fn reads_cause_no_exits(stage: &mut Stage) -> Result<()> {
    const READS: u64 = 1_000_000;
    let prefix = format!("{}-", stage.guest.pid());
    let mut vms = file::names("/sys/kernel/debug/kvm").into_iter();
    let vm = vms.find(|name| name.starts_with(&prefix));
    let vm = vm.context("debugfs has no such VM")?;
    let path = format!("/sys/kernel/debug/kvm/{vm}/exits");
    let exits = || anyhow::Ok(file::read(&path)?.parse::<u64>()?);

    let start = exits()?;
    let time = stage.guest.call((), |()| {
        let (clock, start) = (Device::open(KVM_HOST)?, std::time::Instant::now());
        (0..READS).try_for_each(|_| clock.read().map(drop))?;
        Ok(start.elapsed())
    })?;
    let middle = exits()?;
    stage.guest.call(time, |time| {
        wait::spin(time);
        Ok(())
    })?;
    let (reading, spinning) = (middle - start, exits()? - middle);
    note!("exits in {time:.1?}: {reading} with {READS} reads, {spinning} with none");
    ensure!(reading < 2 * spinning + 500, "reads cause exits");
    let is_said = |key: String| Ok(status::get(&key).is_ok());
    let said =
        is_said("host.trapped".into())? || stage.guest.call("kvm_host.trapped".into(), is_said)?;
    ensure!(!said, "the status says that they do");
    Ok(())
}

/// R3: a guest with a vPMU counts its own cycles, so none while it is paused.
fn own_cycles(stage: &mut Stage) -> Result<()> {
    if !stage.guest.call((), |()| Ok(pmu::exists()))? {
        stage
            .guest
            .await_status("pmu_cycles.state", "unavailable")?;
        bail!(Skip("the guest has no vPMU"));
    }
    let read = |()| cpu::pin(0).and_then(|()| Device::open(RAW)?.read());
    let busy = stage.guest.call((), |()| {
        status::expect_both("state", "counting")?;
        Watch::new(0)?.expect_counting()?;
        let (clock, start) = (Device::open(RAW)?, nanoseconds());
        let before = clock.read()?;
        wait::spin(ms(200));
        Ok((clock.read()? - before) * 1000 / (nanoseconds() - start))
    })?;
    let before = stage.guest.call((), read)?;
    stage.guest.monitor("stop")?;
    wait::spin(ms(500));
    stage.guest.monitor("cont")?;
    let paused = (stage.guest.call((), read)? - before) / 500_000;
    note!("the guest's cycles per microsecond: {busy} busy, {paused} across a pause");
    ensure!(paused < busy / 2, "it counted the host's cycles");
    Ok(())
}

fn repinning(stage: &mut Stage) -> Result<()> {
    stage.check("after repinning", |trips| trips.on = cpu::first())
}

fn host_suspend(stage: &mut Stage) -> Result<()> {
    for _ in 0..2 {
        // The guest is reading its clock as the host goes down, and goes on as it comes back.
        stage.guest.begin((), |()| {
            let start = nanoseconds();
            while nanoseconds() - start < 2_000_000_000 {
                with_steady(Steady::read)?;
            }
            Ok(())
        })?;
        wait::sleep(ms(100));
        power::suspend()?;
        stage.guest.finish::<()>()?;
        stage.after("the host's suspend")?;
    }
    Ok(())
}

fn pause(stage: &mut Stage) -> Result<()> {
    stage.guest.monitor("stop")?;
    wait::sleep(ms(1500));
    stage.guest.monitor("cont")?;
    stage.after("a pause")
}

/// On arm64 QEMU writes the counter at each resume, which [`pause`] covers.
fn counter_write(stage: &mut Stage) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        Skip("an arm64 guest cannot write its counter")
    );
    let before = slots(&stage.guest)?;
    let own = format!("/lib/modules/{}", file::read("/proc/sys/kernel/osrelease")?);
    let modules = std::env::var("PMUCLOCK_GUEST_MODULES").unwrap_or(own);
    let dir = format!("{modules}/kernel/arch/x86/kernel");
    let name = file::names(&dir)
        .into_iter()
        .find(|name| name.starts_with("msr.ko"))
        .context("no msr module")?;
    let module = (fs::read(format!("{dir}/{name}"))?, name);
    stage.guest.call(module, |(image, name)| {
        const TSC: u64 = 0x10;
        const COMPRESSED: u32 = 4;
        fs::write(&name, image)?;
        let flags =
            ModuleInitFlags::from_bits_retain(if name == "msr.ko" { 0 } else { COMPRESSED });
        finit_module(File::open(name)?, c"allow_writes=on", flags)?;
        // The guest's own clocks leap too, so the leap is modest, and on both vCPUs.
        cpu::online().into_iter().try_for_each(|cpu| {
            cpu::pin(cpu)?;
            let msrs = file::open_to_write(format!("/dev/cpu/{cpu}/msr"))?;
            Ok(msrs.write_all_at(&(testlib::clock::counter() + (1 << 28)).to_ne_bytes(), TSC)?)
        })
    })?;
    let after = slots(&stage.guest)?;
    ensure!(
        after[1][page::COUNTER] != before[1][page::COUNTER],
        "the TSC did not move"
    );
    stage.after("a write of the TSC")?;
    let second = stage.guest.call((), second)?;
    stage.check("on the other vCPU", |trips| trips.vcpu = second)
}

fn slew(stage: &mut Stage) -> Result<()> {
    let _slew = Slew::start()?;
    wait::sleep(ms(200));
    stage.after("a slew of the host's clock")
}

fn clocksource_switch(stage: &mut Stage) -> Result<()> {
    ensure!(
        timekeeper::other_clocksource().is_some(),
        Skip("the host has one clocksource")
    );
    timekeeper::on_other_clocksource(|| stage.expect_holdover("host-clocksource"))?;
    stage.guest.await_status("kvm_host.state", "synchronised")?;
    stage.after("a clocksource switch and back")
}

/// The header and two slots of the page that QEMU has mapped.
fn slots(guest: &Guest) -> Result<[page::Block; 3]> {
    let maps = file::read(format!("/proc/{}/maps", guest.pid()))?;
    let line = maps.lines().find(|line| line.ends_with(page::FILE));
    let address = line
        .and_then(|line| line.split('-').next())
        .context("QEMU has no page")?;
    let mut bytes = [0; 3 * 64];
    File::open(format!("/proc/{}/mem", guest.pid()))?
        .read_exact_at(&mut bytes, u64::from_str_radix(address, 16)?)?;
    let mut words = bytes
        .chunks(8)
        .map(|word| u64::from_ne_bytes(word.try_into().expect("eight bytes")));
    Ok([(); 3].map(|()| [(); 8].map(|()| words.next().expect("three blocks"))))
}

/// Replaces the page with a copy, to find the smallest skew that round trips show.
fn skew(stage: &mut Stage) -> Result<()> {
    let path = sandbox::path("skewed");
    fs::write(&path, [0; page::BYTES])?;
    let memory = file::open_read_write(&path)?;
    let copy = Page(Mapping::writable(&memory, page::BYTES)?);
    let [header, slots @ ..] = slots(&stage.guest)?;
    let skew_by = |skew: i64| {
        for (index, mut slot) in slots.into_iter().enumerate() {
            slot[page::NS] = slot[page::NS].wrapping_add_signed(skew);
            copy.set_slot(index, slot);
        }
    };
    skew_by(0);
    copy.set_header(header);
    stage.discard("pmuclock")?;
    status::wait_for("host.state", "idle")?;
    let backend = "memory-backend-file,id=skewed,share=on,size=64K";
    let backend = format!("{backend},mem-path={}", path.display());
    stage.guest.plug("skewed", &backend)?;
    stage.guest.await_status("kvm_host.state", "synchronised")?;

    let trips = Trips::new(stage.trips, Way::Read);
    let exact = trips.expect_inside(&mut stage.guest, "with a copy of the page")?;
    for (sign, margin) in [(1, exact.before_second), (-1, exact.after_first)] {
        let mut skew = margin + 1;
        loop {
            skew_by(sign * skew);
            let outcome = trips.run(&mut stage.guest)?;
            if outcome.outside != 0 {
                note!("a skew of {} ns is detected: {outcome}", sign * skew);
                break;
            }
            skew += skew / 4 + 1;
            ensure!(
                skew < 10 * margin + 10_000,
                "a skew of {skew} ns goes unseen"
            );
        }
    }
    Ok(())
}

/// In the lab, an arm64 guest's slot does not let go of a device that was plugged into it. So there
/// [`Stage::play`] ends with the skew instead.
fn replug_and_skew(stage: &mut Stage) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        Skip("the emulated slot cannot be replugged")
    );
    skew(stage)?;
    stage.discard("skewed")?;
    stage.guest.plug_page()?;
    stage.guest.await_status("kvm_host.state", "synchronised")?;
    stage.after("unplugging and plugging")
}

fn reboot(stage: &mut Stage) -> Result<()> {
    stage.guest.reboot()?;
    stage.watch()?;
    stage.after("a reboot")
}

/// The second has two sockets of three cores, so on x86 its APIC ids have a gap. Its TSC is scaled.
fn two_guests(stage: &mut Stage) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    let can_scale = testlib::vmm::Vmm::new(&[0])?.can_scale()?;
    #[cfg(target_arch = "aarch64")]
    let can_scale = false;
    let scaled = if can_scale {
        &["-cpu", "host,tsc-frequency=1700000000"][..]
    } else {
        &[]
    };
    let mut second = Guest::boot(Options {
        cpus: "6,sockets=2,cores=3",
        qemu: scaled,
        ..Options::default()
    })?;
    status::expect("host.pages", "2")?;
    second.await_status("kvm_host.state", "synchronised")?;
    for vcpu in 0..6 {
        second.await_status(&format!("page.cpu{vcpu}.slot"), &vcpu.to_string())?;
        let trips = Trips {
            vcpu,
            ..Trips::new(stage.trips.div_ceil(6), Way::Read)
        };
        trips.expect_inside(&mut second, &format!("on vCPU {vcpu} of a second guest"))?;
    }
    stage.after("a second guest's start")?;
    drop(second);
    status::wait_for("host.pages", "1").map(drop)
}

/// The other host is this one with its module reloaded, which starts a new epoch.
pub fn migration(stage: &mut Stage) -> Result<()> {
    let with_page = format!("{:?}", stage.guest.migrate(|| Ok(())));
    ensure!(with_page.contains("Migration is disabled"), "{with_page}");
    let epoch = |guest: &mut Guest| guest.call((), |()| status::get("kvm_host.epoch"));
    let old = epoch(&mut stage.guest)?;

    stage.guest.vm("detach --timeout 120")?;
    stage.expect_holdover("no-page")?;
    stage
        .guest
        .migrate(|| module::unload().and_then(|()| module::load()))?;
    stage.expect_holdover("no-page")?;
    stage.guest.plug_page()?;
    stage.expect_holdover("other-epoch")?;

    stage
        .guest
        .call((), |()| agent::take::<Steady>().map(drop))?;
    stage.watch()?;
    let new = epoch(&mut stage.guest)?;
    ensure!(new != old, "the epoch is still {old}");
    status::expect("host.epoch", &new)?;
    stage.after("a migration")
}
