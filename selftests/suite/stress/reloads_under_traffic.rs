// SPDX-License-Identifier: GPL-2.0

//! 200 loads and unloads, while other processes poll to open the devices, select the clocks, sample
//! on them and read the status.

use std::io::{Read, Write};
use testlib::prelude::*;
use testlib::traffic::{self, unless_absent};

pub const TEST: Test = Test::new(run, &[Need::Pmu]).timeout(1100).disruptive();

const LOADS: usize = 200;

fn run() -> Result<()> {
    let instance = Instance::new()?;
    instance.write("buffer_size_kb", "8")?;
    instance.enable("sched/sched_switch")?;
    let (mut successes, report) = process::pipe()?;
    // Each user tries hard while the module is away, and leaves room for `rmmod` once it got in.
    let user = |pause, rest, attempt: &dyn Fn(&str) -> Result<()>| {
        let mut uses = 0;
        Child::repeat(|| {
            if unless_absent(attempt(CYCLE_CLOCKS[uses % 2]))? {
                uses += 1;
                if uses == 1 {
                    (&report).write_all(&[0])?;
                }
                wait::sleep(rest);
            }
            wait::sleep(pause);
            Ok(())
        })
    };
    let users = [
        user(ms(1) / 2, ms(50), &|name| {
            Device::open(name)?.read().map(drop)
        })?,
        user(ms(50), ms(700), &traffic::use_perf)?,
        user(ms(50), ms(700), &|name| {
            traffic::use_ftrace(&instance, name)
        })?,
        user(ms(50), ms(700), &|_| read_status())?,
    ];
    let mut refusals = 0;
    for load in 0..LOADS {
        module::load()?;
        if load == LOADS / 2 {
            // Every user must have got in by now, or gets in now.
            successes.read_exact(&mut [0; 4])?;
        }
        wait::until("the module to unload", || match module::unload() {
            Ok(()) => Ok(true),
            busy => refused("rmmod", busy, &[Errno::EWOULDBLOCK]).map(|()| {
                refusals += 1;
                false
            }),
        })?;
    }
    note!("{LOADS} loads; rmmod was refused {refusals} times for a user");
    users.into_iter().try_for_each(Child::kill)
}

fn read_status() -> Result<()> {
    match file::read(status::FILE) {
        // procfs's answer on a file that is being removed.
        Err(error) if sandbox::errno(&error) == Some(Errno::EIO) => Err(Errno::ENOENT.into()),
        result => result.map(drop),
    }
}
