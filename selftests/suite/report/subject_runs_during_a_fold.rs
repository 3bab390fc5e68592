// SPDX-License-Identifier: GPL-2.0

//! A subject on another CPU goes on running while a fold takes effect, and the truth still lies
//! inside the stated error. An emulator counts exactly only with one CPU, so here the recorder is
//! denied the priority by which it would keep the subject off that one.

use nix::libc;
use testlib::{
    prelude::*,
    programs, trace,
    truth::{Kernel, Truth},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::Icount])
    .timeout(600)
    .disruptive();

const CAP_SYS_NICE: libc::c_ulong = 23;

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let (kernel, program) = (Kernel::read()?, &programs::ALL[1]);
    let (visible, unsure) = Truth::of(program, &kernel)?.visible();
    // SAFETY: it takes no pointer.
    let result = unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_NICE) };
    ensure!(result == 0, "cannot give up CAP_SYS_NICE");
    trace::record("trace.dat", "--buffer-kb 65536", || {
        (program.run)(program.turns)
    })?;
    let report = trace::json("trace.dat")?;
    let share = |key: &str| report[key].as_f64().unwrap_or(f64::NAN) / visible;
    let (off, error) = (share("total_cycles") - 1.0, share("total_error_cycles"));
    note!("{:+.1}%, stated error {:.1}%", 100.0 * off, 100.0 * error);
    ensure!(
        report["folded"].as_array().is_some_and(|it| !it.is_empty()),
        "nothing was folded"
    );
    ensure!(
        off.abs() <= error + unsure / visible,
        "the truth is outside the error"
    );
    Ok(())
}
