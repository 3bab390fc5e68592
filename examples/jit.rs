// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A small JIT that stamps its jitdump with one of pmuclock's clocks.
//!
//!     pmuclock-example-jit [CLOCK [TURNS]]
//!
//! It puts `function_a` and `function_b` at one address in turn, compiling on one CPU and running
//! on another, and describes them in `jit-PID.dump` in the working directory. `function_a` spins
//! in its first 64 bytes and `function_b` in its second, so a sample's address shows which name
//! is right.

use nix::sched::{sched_getaffinity, sched_setaffinity, CpuSet};
use nix::{libc, unistd::Pid};
use pmuclock::Clock;
use std::{env, error::Error, fs::File, io, io::Write, mem, os::fd::AsRawFd, process, ptr};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SIZE: usize = 128;

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const MACHINE: u16 = nix::libc::EM_X86_64;
    pub const NOP: &[u8] = &[0x90];
    /// `1: dec rdi; jnz 1b; ret`
    pub const SPIN: &[u8] = &[0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const MACHINE: u16 = nix::libc::EM_AARCH64;
    pub const NOP: &[u8] = &[0x1f, 0x20, 0x03, 0xd5];
    /// `1: subs x0, x0, 1; b.ne 1b; ret`
    pub const SPIN: &[u8] = &[0, 4, 0, 0xf1, 0xe1, 0xff, 0xff, 0x54, 0xc0, 3, 0x5f, 0xd6];
}

extern "C" {
    fn __clear_cache(start: *mut u8, end: *mut u8);
}

/// The format is in Linux's tools/perf/Documentation/jitdump-specification.txt.
struct Jitdump {
    file: File,
    clock: Clock,
    loads: u64,
}

impl Jitdump {
    fn create(clock: Clock) -> Result<Self> {
        let pid = process::id();
        let mut file = File::create_new(format!("jit-{pid}.dump"))?;
        let header = [0x4a69_5444, 1, 40, arch::MACHINE.into(), 0, pid];
        let mut bytes = header.map(u32::to_ne_bytes).concat();
        bytes.extend(clock.read()?.to_ne_bytes());
        bytes.extend(clock.jitdump_flag().to_ne_bytes());
        file.write_all(&bytes)?;
        // Perf learns of the file by seeing it mapped as code.
        map_code(0, 0, file.as_raw_fd())?;
        let loads = 0;
        Ok(Self { file, clock, loads })
    }

    /// Writes a `JIT_CODE_LOAD`: from this stamp on, `name` is at `address`.
    fn load(&mut self, name: &str, address: u64, code: &[u8]) -> Result {
        let size = 56 + name.len() + 1 + code.len();
        let mut bytes = [0, size as u32].map(u32::to_ne_bytes).concat();
        bytes.extend(self.clock.read()?.to_ne_bytes());
        // The process and the thread, which is the main one.
        bytes.extend(process::id().to_ne_bytes().repeat(2));
        let fields = [address, address, code.len() as u64, self.loads];
        bytes.extend(fields.map(u64::to_ne_bytes).concat());
        bytes.extend([name.as_bytes(), b"\0", code].concat());
        self.loads += 1;
        Ok(self.file.write_all(&bytes)?)
    }
}

fn map_code(protection: i32, flags: i32, descriptor: i32) -> Result<*mut u8> {
    let protection = protection | libc::PROT_READ | libc::PROT_EXEC;
    let flags = flags | libc::MAP_PRIVATE;
    // SAFETY: A new mapping disturbs no other.
    match unsafe { libc::mmap(ptr::null_mut(), SIZE, protection, flags, descriptor, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error().into()),
        address => Ok(address.cast()),
    }
}

fn move_to(cpu: Option<usize>) -> Result {
    let mut set = CpuSet::new();
    set.set(cpu.ok_or("cannot tell which CPUs there are")?)?;
    Ok(sched_setaffinity(Pid::this(), &set)?)
}

fn run() -> Result {
    let name = env::args().nth(1).unwrap_or("pmu_cycles".into());
    let turns = env::args().nth(2).map_or(Ok(10_000_000), |n| n.parse())?;
    let clock = Clock::open(&name).map_err(|error| format!("{name}: {error}"))?;
    let mut dump = Jitdump::create(clock)?;
    let address = map_code(libc::PROT_WRITE, libc::MAP_ANONYMOUS, -1)?;
    let allowed = sched_getaffinity(Pid::this())?;
    let cpus = || (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    println!("code at {address:p}");

    for (name, start) in [("function_a", 0), ("function_b", SIZE / 2)].repeat(4) {
        move_to(cpus().min())?;
        let mut code = arch::NOP.repeat(SIZE / arch::NOP.len());
        code[start..][..arch::SPIN.len()].copy_from_slice(arch::SPIN);
        // SAFETY: The mapping holds `SIZE` bytes, and nothing is running them.
        unsafe {
            address.copy_from(code.as_ptr(), SIZE);
            __clear_cache(address, address.add(SIZE));
        }
        dump.load(name, address as u64, &code)?;

        move_to(cpus().max())?;
        // SAFETY: The code counts its argument down to zero and returns.
        let spin = unsafe { mem::transmute::<*mut u8, extern "C" fn(u64)>(address.add(start)) };
        spin(u64::max(turns, 1));
    }
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("jit: {error}");
        process::exit(1);
    }
}
