//! Turns a table that has its newest rows first, in bounded memory.

use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;

use super::HALF_WRITTEN;
use super::last_cell::LastCell;
use super::layout::Layout;
use super::source::{Source, temporary_file};

/// The text that is turned in memory at once.
const BLOCK_BYTES: usize = 64 * 1024;

/// `source` with its lines from the first row on in the opposite order.
pub fn oldest_first(source: &Source, layout: &Layout, notes: &mut Vec<String>) -> Result<Source> {
    let first_row = layout.sample.first().map_or(layout.first_line, |row| row.line);
    let (mut turned, mut spill) = (BufWriter::new(temporary_file()?), temporary_file()?);
    let (mut lines, mut bytes, mut blocks) = (Vec::<Vec<u8>>::new(), 0, Vec::new());
    let (mut last_line, mut last_cell) = (first_row, LastCell::of(layout));
    source.lines(|record| {
        let mut line = record.text().to_vec();
        if line.last() != Some(&source.line_end) {
            line.push(source.line_end);
        }
        if record.line < first_row {
            return Ok(turned.write_all(&line)?);
        }
        record.split(layout.separator);
        let cut = if record.fits(layout.width) { last_cell.is_cut(record) } else { !record.whole };
        if cut {
            notes.extend((record.filled() > 0).then(|| HALF_WRITTEN.into()));
            return Ok(());
        }
        (last_line, bytes) = (record.line, bytes + line.len());
        lines.push(line);
        if bytes >= BLOCK_BYTES {
            lines.reverse();
            spill.write_all(&std::mem::take(&mut lines).concat())?;
            blocks.push(std::mem::take(&mut bytes));
        }
        Ok(())
    })?;
    lines.iter().rev().try_for_each(|line| turned.write_all(line))?;
    let mut offset: usize = blocks.iter().sum();
    for length in blocks.into_iter().rev() {
        offset -= length;
        let mut block = vec![0; length];
        spill.read_exact_at(&mut block, offset as u64)?;
        turned.write_all(&block)?;
    }
    source.with_lines_reversed(turned.into_inner()?, first_row..=last_line)
}
