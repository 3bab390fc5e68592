// SPDX-License-Identifier: GPL-2.0

//! The arguments that function_graph records with a call's entry under the option `funcgraph-args`.

use pmuclock_formats::tracedat::{Event, TraceDat};

/// The kernel's `FTRACE_REGS_MAX_ARGS`. It saves this many registers, whatever the function takes.
const REGISTERS: usize = 6;

/// The registers in which the call got its arguments, or none if `event` does not hold them.
pub fn of(trace: &TraceDat, event: &Event) -> Vec<u64> {
    let registers = || {
        let format = event.format().filter(|format| format.system == "ftrace")?;
        let field = format.fields.iter().find(|field| field.name == "args")?;
        let bytes = field.bytes(event.data)?.get(..REGISTERS * trace.long)?;
        Some(field.elements(bytes, trace.long).collect())
    };
    registers().unwrap_or_default()
}
