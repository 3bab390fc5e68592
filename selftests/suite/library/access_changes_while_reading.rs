// SPDX-License-Identifier: GPL-2.0

//! The right to read counters comes and goes under running readers, and none gets a signal.

use testlib::library::{self, Mode, Reason};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]).timeout(240);

const CHANGES: usize = 60;

fn run() -> Result<()> {
    module::load()?;
    let (reader, kernel) = (library::direct(CYCLES)?, Device::open(CYCLES)?);
    let read = || library::expect_agreement(&reader, &kernel, 2000).map(drop);
    let readers = [
        Child::fork(|| {
            cpu::pin(cpu::last()).and_then(|()| loop {
                read()?
            })
        })?,
        // This one is switched in while a change is half done, and asks for access again at once.
        Child::repeat(|| {
            wait::sleep(ms(1));
            reader.mode();
            read()
        })?,
    ];
    cpu::pin(cpu::first())?;
    for change in 0..CHANGES {
        let allowing = &library::SETTINGS[1..];
        let (setting, mode) = match change % 2 {
            0 => ("0", Mode::SystemCall(Reason::Forbidden)),
            _ => (allowing[change / 2 % allowing.len()], Mode::Direct),
        };
        file::write(library::access_file(), setting)?;
        read()?;
        // On arm64 the setting takes effect at the next context switch.
        wait::sleep(ms(5));
        library::expect_mode(&reader, mode).with_context(|| format!("at setting {setting}"))?;
    }
    readers.into_iter().try_for_each(Child::kill)
}
