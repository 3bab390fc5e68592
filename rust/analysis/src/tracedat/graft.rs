// SPDX-License-Identifier: GPL-2.0

//! Adds one file's buffers to another. trace-cmd streams all of a file's buffers or none, and a
//! flight recording has one of each kind.

use super::{header::id, Buffer, TraceDat};
use anyhow::{ensure, Context, Result};
use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
};

/// Both files must be of version 7, from one kernel, and compressed alike. Until the last write,
/// `stock` reads as it did before.
pub fn graft(mut stock: &File, scion: &TraceDat) -> Result<()> {
    let own = TraceDat::read(stock.try_clone()?)?;
    let link = own.last_link.context("it cannot be added to")?;
    ensure!(
        own.compression == scion.compression,
        "its compression differs"
    );
    let mut options = Vec::new();
    for buffer in &scion.buffers {
        let option = copy_buffer(stock, scion, buffer)?;
        push_option(&mut options, id::BUFFER, &option);
    }
    push_option(&mut options, id::DONE, &[0; 8]);
    let start = stock.seek(SeekFrom::End(0))?;
    stock.write_all(&section(id::DONE, false, options.len() as u64))?;
    stock.write_all(&options)?;
    Ok(stock.write_all_at(&start.to_le_bytes(), link)?)
}

/// Appends a buffer's section, and gives the option that describes it.
fn copy_buffer(mut stock: &File, scion: &TraceDat, buffer: &Buffer) -> Result<Vec<u8>> {
    let start = stock.seek(SeekFrom::End(0))?;
    let mut option = start.to_le_bytes().to_vec();
    write!(option, "{}\0{}\0", buffer.name, buffer.clock)?;
    option.extend((buffer.page_size as u32).to_le_bytes());
    option.extend((buffer.streams.len() as u32).to_le_bytes());
    let mut end = start + 16;
    for stream in &buffer.streams {
        // trace-cmd maps the pages.
        let offset = end.next_multiple_of(buffer.page_size as u64);
        let size = stream.extent.end - stream.extent.start;
        stock.seek(SeekFrom::Start(offset))?;
        (&scion.file).seek(SeekFrom::Start(stream.extent.start))?;
        end = offset + io::copy(&mut (&scion.file).take(size), &mut stock)?;
        option.extend(stream.cpu.to_le_bytes());
        option.extend(offset.to_le_bytes());
        option.extend((size - if buffer.compressed { 4 } else { 0 }).to_le_bytes());
    }
    let header = section(id::BUFFER, buffer.compressed, end - start - 16);
    stock.write_all_at(&header, start)?;
    Ok(option)
}

fn section(kind: u16, compressed: bool, size: u64) -> Vec<u8> {
    let flags = u16::from(compressed).to_le_bytes();
    [
        &kind.to_le_bytes()[..],
        &flags,
        &[0; 4],
        &size.to_le_bytes(),
    ]
    .concat()
}

fn push_option(options: &mut Vec<u8>, kind: u16, data: &[u8]) {
    options.extend(kind.to_le_bytes());
    options.extend((data.len() as u32).to_le_bytes());
    options.extend(data);
}
