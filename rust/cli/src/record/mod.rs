// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record`: runs a stock recorder, and keeps what the analysis needs beside its events.

mod child;
mod instance;
mod sync;
