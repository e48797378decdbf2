//! Settles each column's unit: by its cells, its name, the habit of its tool, and last its values.

use perstep_proto::v1::Metric;

use super::Options;
use super::layout::Layout;
use super::names::{Column, Role};
use super::number::{self, Decimal};
use super::records::Separator;
use super::source::Source;
use super::units::{MIB, PERCENT, Quantity};

/// A ratio can pass 1 by rounding, but not by this much.
const ABOVE_ANY_RATIO: f64 = 1.05;
/// Values that must agree before a column's unit is taken as known, or else this share of them.
/// One damaged cell must not rescale a column.
const WITNESSES: u64 = 3;
const WITNESS_SHARE: f64 = 0.1;
/// After so many values between a half and 1, and none above, a column holds ratios.
const PLAINLY_RATIOS: u64 = 1000;
/// No GPU has this many GiB, so larger numbers are in MiB.
const ABOVE_ANY_GIB: f64 = 400.0;
/// No GPU has this many MiB, and a context alone takes more bytes than the second.
const ABOVE_ANY_MIB: f64 = 1e6;
const ABOVE_ANY_KIB: f64 = 4e8;
/// No GPU draws this many watts, and an idle one draws more milliwatts.
const ABOVE_ANY_WATTS: f64 = 5000.0;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Shares {
    /// From 0 to 100
    Percent,
    /// From 0 to 1
    Ratio,
}

/// A column whose unit is known.
pub struct Scaled {
    pub at: usize,
    pub role: Role,
    quantity: Quantity,
    /// For cells without a unit. Absent where only cells with one can be read.
    factor: Option<f64>,
    /// The first unit in its cells, with its factor. Nearly all the others are the same.
    usual: Option<(Vec<u8>, f64)>,
}

impl Scaled {
    /// The cell in the natural unit.
    pub fn read(&self, cell: &[u8], decimal: Decimal) -> Option<f64> {
        let (value, unit) = number::parse(cell, decimal)?;
        let factor = match &self.usual {
            _ if unit.is_empty() => self.factor?,
            Some((usual, factor)) if usual.iter().eq(unit) => *factor,
            _ => self.quantity.factor(unit)?,
        };
        Some(value * factor)
    }
}

/// What a column's cells have been like.
#[derive(Default)]
struct Spread {
    with_unit: u64,
    bare: u64,
    nonzero: u64,
    fractions: u64,
    high_fractions: u64,
    percentages: u64,
    /// The largest values, descending.
    largest: [f64; WITNESSES as usize],
}

impl Spread {
    fn add(&mut self, cell: &[u8], decimal: Decimal) {
        let Some((value, unit)) = number::parse(cell, decimal) else { return };
        if !unit.is_empty() {
            self.with_unit += 1;
            return;
        }
        self.bare += 1;
        self.nonzero += u64::from(value > 0.0);
        self.fractions += u64::from(value > 0.0 && value < 1.0);
        self.high_fractions += u64::from(value > 0.5 && value < 1.0);
        self.percentages += u64::from(value > ABOVE_ANY_RATIO && value <= 100.0);
        if let Some(at) = self.largest.iter().position(|&large| value > large) {
            self.largest[at..].rotate_right(1);
            self.largest[at] = value;
        }
    }

    fn is_blank(&self) -> bool {
        self.bare + self.with_unit == 0
    }

    /// The largest value that is not a lone outlier.
    fn peak(&self) -> f64 {
        let few = self.nonzero as f64 * WITNESS_SHARE <= 1.0;
        self.largest[if few { 0 } else { WITNESSES as usize - 1 }]
    }

    fn in_percent(&self) -> bool {
        let share = self.percentages as f64 / self.nonzero.max(1) as f64;
        self.percentages >= WITNESSES || share >= WITNESS_SHARE
    }

    /// Whether the rest of the file could still change the verdict.
    fn is_open(&self, column: &Column) -> bool {
        let named = column.stated.is_some() || column.customary.is_some();
        match column.role.quantity() {
            _ if self.with_unit > self.bare => false,
            _ if self.bare == 0 => !named,
            Some(Quantity::Share) if column.stated.or(column.customary) == Some(PERCENT) => false,
            Some(Quantity::Share) if column.stated.is_none() => {
                self.percentages < WITNESSES && self.high_fractions < PLAINLY_RATIOS
            }
            Some(Quantity::Bytes) if !named => self.peak() < ABOVE_ANY_GIB,
            _ => false,
        }
    }
}

enum Verdict {
    Known(f64),
    /// The values show it, with the words for the note.
    Inferred(f64, &'static str),
    Ambiguous(&'static str),
}

const SHARES: &str = "--shares percent or --shares ratio settles it";
const UNIT: &str =
    "a unit in its name settles it, as in --columns with sm_active_pct or memory_used_mib";

fn share(column: &Column, spread: &Spread, given: Option<Shares>) -> Verdict {
    let named = column.stated.or(column.customary);
    // nvidia-smi writes whole percentages, and a spreadsheet may turn `33 %` into 0.33.
    let converted =
        column.customary == Some(PERCENT) && spread.fractions > 0 && !spread.in_percent();
    match (named, given) {
        (Some(factor), _) if !converted && (column.stated.is_some() || factor == PERCENT) => {
            Verdict::Known(factor)
        }
        (None, _) if spread.in_percent() && given.is_none() => Verdict::Known(PERCENT),
        (Some(_), _) if spread.in_percent() => Verdict::Inferred(PERCENT, "percent"),
        (Some(factor), _) if !converted => Verdict::Known(factor),
        (_, Some(Shares::Percent)) => Verdict::Known(PERCENT),
        (_, Some(Shares::Ratio)) => Verdict::Known(1.0),
        (None, None) if spread.nonzero == 0 => Verdict::Known(PERCENT),
        (None, None) if spread.high_fractions > 0 => Verdict::Inferred(1.0, "ratios from 0 to 1"),
        _ => Verdict::Ambiguous(SHARES),
    }
}

fn judge(column: &Column, quantity: Quantity, spread: &Spread, options: &Options) -> Verdict {
    let peak = spread.peak();
    match (quantity, column.stated.or(column.customary)) {
        (Quantity::Share, _) => share(column, spread, options.shares),
        (_, Some(factor)) => Verdict::Known(factor),
        (Quantity::Watts, _) if peak > ABOVE_ANY_WATTS => Verdict::Inferred(1e-3, "milliwatts"),
        (Quantity::Watts, _) => Verdict::Known(1.0),
        _ if spread.nonzero == 0 => Verdict::Known(1.0),
        (Quantity::Bytes, _) if peak > ABOVE_ANY_KIB => Verdict::Inferred(1.0, "bytes"),
        (Quantity::Bytes, _) if (ABOVE_ANY_GIB..ABOVE_ANY_MIB).contains(&peak) => {
            Verdict::Inferred(MIB, "MiB")
        }
        _ => Verdict::Ambiguous(UNIT),
    }
}

/// The best readable column for each reading and for the memory's size, in the metrics' order.
pub fn settle(
    source: &Source,
    layout: &Layout,
    options: &Options,
    notes: &mut Vec<String>,
) -> anyhow::Result<Vec<Scaled>> {
    let mut scaled: Vec<Scaled> = Vec::new();
    let mut surveyed = survey(source, layout)?;
    // A column that is blank so far may fill in later, but yields to one that has values.
    surveyed.sort_by_key(|(_, spread)| spread.is_blank());
    for (column, spread) in surveyed {
        let Some(quantity) = column.role.quantity() else { continue };
        let unknowable = spread.is_blank() && column.stated.or(column.customary).is_none();
        if unknowable || scaled.iter().any(|s| s.role == column.role) {
            continue;
        }
        let name = &column.name;
        let factor = match judge(column, quantity, &spread, options) {
            _ if spread.with_unit > spread.bare => None,
            Verdict::Known(factor) => Some(factor),
            Verdict::Inferred(factor, unit) => {
                let unnamed = quantity == Quantity::Share && column.customary.is_none();
                let remedy = if unnamed { SHARES } else { UNIT };
                notes.push(format!("\"{name}\" was read as {unit}, going by its values; {remedy}"));
                Some(factor)
            }
            Verdict::Ambiguous(remedy) => {
                notes.push(format!("\"{name}\" was left out, as its unit is uncertain; {remedy}"));
                continue;
            }
        };
        let usual = layout.cells(column.at).find_map(|cell| {
            let (_, unit) = number::parse(cell, layout.decimal)?;
            Some((unit.to_vec(), quantity.factor(unit)?))
        });
        scaled.push(Scaled { at: column.at, role: column.role, quantity, factor, usual });
    }
    scaled.sort_by_key(|column| match column.role {
        Role::Reading(metric) => metric,
        _ => Metric::Unspecified,
    });
    Ok(scaled)
}

/// Looks at the sample, and further only for columns that it leaves open: a file may be idle for
/// hours before its first value above 1.
fn survey<'a>(source: &Source, layout: &'a Layout) -> anyhow::Result<Vec<(&'a Column, Spread)>> {
    let measured = |column: &&Column| matches!(column.role, Role::Reading(_) | Role::MemoryTotal);
    let mut spreads: Vec<_> =
        layout.columns.iter().filter(measured).map(|column| (column, Spread::default())).collect();
    for (column, spread) in &mut spreads {
        layout.cells(column.at).for_each(|cell| spread.add(cell, layout.decimal));
    }
    let sampled_to = layout.sample.last().map_or(0, |row| row.line);
    // dcgmi writes its profiling fields as ratios, and a script writes all of them in one way.
    let profiling = |column: &Column| {
        column.role.quantity() == Some(Quantity::Share) && column.customary == Some(1.0)
    };
    let ratios = layout.separator == Separator::Dmon
        || spreads
            .iter()
            .any(|(c, spread)| profiling(c) && spread.high_fractions >= PLAINLY_RATIOS);
    let mut open: Vec<_> = spreads.iter_mut().filter(|(c, spread)| spread.is_open(c)).collect();
    open.retain(|(column, _)| !(ratios && profiling(column)));
    layout.lines(source, |record| {
        if record.line > sampled_to && record.whole && record.fits(layout.width) {
            open.retain_mut(|(column, spread)| {
                spread.add(record.cell(column.at), layout.decimal);
                spread.is_open(column)
            });
        }
        Ok(!open.is_empty())
    })?;
    Ok(spreads)
}
