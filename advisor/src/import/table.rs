//! Reads the rows of a table whose layout is known.

use anyhow::{Context, bail, ensure};
use perstep_proto::v1::Metric;

use super::clock::Clock;
use super::devices::Devices;
use super::last_cell::LastCell;
use super::layout::{self, DMON_KIND, Layout};
use super::names::Role;
use super::records::{Record, Separator};
use super::scales::{self, Scaled};
use super::source::Source;
use super::succession::{Succession, usual_interval_ms};
use super::timeline::{Outlet, Tally, Timeline};
use super::{HALF_WRITTEN, Item, Options, Recording, number, reverse};
use crate::words;

const OUT_OF_ORDER: &str =
    "most of its rows are out of time order; sort them by time, oldest first";

/// Lines that gave no row.
#[derive(Default)]
pub struct Passed {
    damaged: u64,
    first_damaged_line: u64,
    unreadable_cells: u64,
    pub instances: u64,
    pub cut_off: bool,
}

impl Passed {
    pub fn damage(&mut self, line: u64) {
        if self.damaged == 0 {
            self.first_damaged_line = line;
        }
        self.damaged += 1;
    }
}

struct Table<'a> {
    layout: &'a Layout,
    clock: Option<Clock>,
    devices: Devices,
    columns: Vec<Scaled>,
    memory_total: Option<Scaled>,
    instance_at: Option<usize>,
    timelines: Vec<Timeline>,
    readings: Vec<Option<f64>>,
    last_cell: LastCell,
    outlet: Outlet<'a>,
    passed: Passed,
}

pub fn read(
    source: &Source,
    mut layout: Layout,
    options: &Options,
    sink: &mut dyn FnMut(Item<'_>),
) -> anyhow::Result<Recording> {
    let mut notes = std::mem::take(&mut layout.notes);
    let layout = &layout;
    let mut columns = scales::settle(source, layout, options, &mut notes)?;
    let memory_total = columns.extract_if(.., |column| column.role == Role::MemoryTotal).next();
    ensure!(!columns.is_empty(), "it has no reading that can be used: {}", {
        if notes.is_empty() { "every one is N/A or blank".into() } else { notes.join("; ") }
    });
    let clock = Clock::settle(source, layout, options, &mut notes)?;
    let devices = Devices::settle(layout, clock.clone(), options, &mut notes)?;
    let succession = Succession::of(layout, clock.clone(), devices.clone());
    if succession.is_newest_first() && layout.origin.reversed.is_none() {
        let mut notes = vec!["its newest rows come first, so it was read from the end".into()];
        let turned = reverse::oldest_first(source, layout, &mut notes)?;
        let mut layout = layout::find(&turned, options)?.context(OUT_OF_ORDER)?;
        layout.notes.append(&mut notes);
        return read(&turned, layout, options, sink);
    }
    let usual_ms = usual_interval_ms(succession.median_step_ms(), options, &mut notes)?;
    let energy = |column: &Scaled| column.role == Role::Reading(Metric::Energy);
    if columns.iter().any(|column| energy(column) && !succession.counts_up(column, layout)) {
        notes.push("the energy column was left out, as it is no running total".into());
        columns.retain(|column| !energy(column));
    }
    let metrics = columns.iter().filter_map(|column| match column.role {
        Role::Reading(metric) => Some(metric),
        _ => None,
    });
    let metrics = metrics.collect();
    let mut table = Table {
        layout,
        clock,
        devices,
        columns,
        memory_total,
        instance_at: layout.with_role(Role::Instance).next().map(|column| column.at),
        timelines: Vec::new(),
        readings: Vec::new(),
        last_cell: LastCell::of(layout),
        outlet: Outlet { sink, metrics, usual_ms, tally: Tally::default(), values: Vec::new() },
        passed: Passed::default(),
    };
    layout.lines(source, |record| table.line(record).map(|()| true))?;
    table.timelines.iter_mut().for_each(|timeline| timeline.flush(&mut table.outlet));
    account(&table.passed, &table.outlet.tally, &mut notes)?;
    let dated = table.clock.is_some_and(|clock| clock.dated);
    Ok(Recording { format: layout.format(), devices: table.devices.list, dated, run: None, notes })
}

impl Table<'_> {
    fn line(&mut self, record: &Record) -> anyhow::Result<()> {
        if !record.fits(self.layout.width) {
            return self.other_line(record);
        }
        if self.last_cell.is_cut(record) {
            self.passed.cut_off = true;
            return Ok(());
        }
        if self.is_instance(record) {
            self.passed.instances += 1;
        } else if self.row(record).is_none() {
            self.damaged(record);
        }
        Ok(())
    }

    fn is_instance(&self, row: &Record) -> bool {
        let numbered = |at| row.cell(at).first().is_some_and(u8::is_ascii_digit);
        self.instance_at.is_some_and(numbered)
            || (self.layout.separator == Separator::Dmon && row.cell(DMON_KIND) != b"GPU")
    }

    fn row(&mut self, row: &Record) -> Option<()> {
        let time_ms = self.clock.as_mut().map(|clock| clock.read(row));
        if time_ms == Some(None) {
            self.skip_turn();
            return None;
        }
        let device = self.devices.identify(row, time_ms.flatten())?;
        if device as usize == self.timelines.len() {
            self.timelines.push(Timeline::new(device, self.columns.len()));
        }
        let decimal = self.layout.decimal;
        let memory_bytes = &mut self.devices.list.get_mut(device as usize)?.memory_bytes;
        if let (None, Some(column)) = (*memory_bytes, &self.memory_total) {
            let bytes = column.read(row.cell(column.at), decimal);
            let bytes = bytes.and_then(|bytes| Metric::MemoryUsed.encode(bytes));
            *memory_bytes = bytes.filter(|&bytes| bytes > 0).map(i64::unsigned_abs);
        }
        self.readings.clear();
        for column in &self.columns {
            let cell = row.cell(column.at);
            let reading = column.read(cell, decimal);
            self.passed.unreadable_cells += u64::from(reading.is_none() && !number::is_blank(cell));
            self.readings.push(reading);
        }
        let timeline = self.timelines.get_mut(device as usize)?;
        let made_up_ms = (timeline.samples + 1) * self.outlet.usual_ms;
        timeline.add(time_ms.flatten().unwrap_or(made_up_ms), &self.readings, &mut self.outlet);
        Some(())
    }

    fn other_line(&mut self, record: &Record) -> anyhow::Result<()> {
        let header = &self.layout.header;
        let same = |(cell, name): (&[u8], &String)| String::from_utf8_lossy(cell) == **name;
        if record.filled() == 0 || record.line == self.layout.first_line {
            return Ok(());
        }
        if !record.whole {
            self.passed.cut_off = true;
        } else if record.filled() == header.len() && record.cells().zip(header).all(same) {
            self.devices.rounds.iter_mut().for_each(|rounds| rounds.restart());
        } else if record.filled() > 1 && layout::is_header(record, self.layout.separator) {
            bail!("line {}: a header with other columns begins; split the file there", record.line);
        } else {
            if record.filled() > 1 && !self.timelines.is_empty() {
                self.skip_turn();
            }
            self.damaged(record);
        }
        Ok(())
    }

    /// A damaged row still stands for one GPU of its round.
    fn skip_turn(&mut self) {
        if let Some(rounds) = &mut self.devices.rounds {
            rounds.place(None);
        }
    }

    fn damaged(&mut self, record: &Record) {
        self.passed.damage(self.layout.origin.line(record));
    }
}

/// Notes on all that was not used as written, or an error where too little was.
pub fn account(passed: &Passed, tally: &Tally, notes: &mut Vec<String>) -> anyhow::Result<()> {
    let first = passed.first_damaged_line;
    let counts = [
        (
            passed.damaged,
            "line",
            format!("passed over for not fitting the table, first line {first}"),
        ),
        (passed.instances, "row", "of MIG instances left out; only whole GPUs are read".into()),
        (passed.unreadable_cells, "cell", "left out for an unreadable number or unit".into()),
        (tally.impossible, "impossible value", "discarded".into()),
        (tally.merged, "row", "averaged with another of the same GPU and time".into()),
        (tally.out_of_order, "row", "left out for being out of time order".into()),
        (tally.gaps, "gap", "in the GPUs' samples, not counted as time".into()),
    ];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    notes.extend(counts.map(|(count, noun, what)| format!("{} {what}", words::count(count, noun))));
    notes.extend(passed.cut_off.then(|| HALF_WRITTEN.into()));
    ensure!(
        tally.rows > 0,
        "every reading in it is N/A, blank or left out{}",
        notes.iter().flat_map(|note| ["; ", note]).collect::<String>()
    );
    ensure!(tally.out_of_order <= tally.rows, OUT_OF_ORDER);
    Ok(())
}
