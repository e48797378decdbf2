//! Tells a last line that was cut within its last cell from one that only lacks its line end.

use super::layout::Layout;
use super::names::{self, Role};
use super::number::{self, Decimal};
use super::records::Record;

/// The rows whose last cells show how long a whole one is: a round or two of a large machine.
const RECENT_ROWS: usize = 16;

pub struct LastCell {
    at: usize,
    /// Absent when the column is not read, so that a cut in it does no harm.
    role: Option<Role>,
    decimal: Decimal,
    recent_lengths: [usize; RECENT_ROWS],
}

impl LastCell {
    pub fn of(layout: &Layout) -> Self {
        let at = layout.width - 1;
        let role = layout.columns.iter().find(|column| column.at == at).map(|column| column.role);
        Self { at, role, decimal: layout.decimal, recent_lengths: [0; RECENT_ROWS] }
    }

    /// For rows of `width` cells, of which the last is read under `name`, or not at all.
    pub fn named(width: usize, name: Option<&str>) -> Self {
        let role = name.and_then(names::role);
        Self { at: width - 1, role, decimal: Decimal::Point, recent_lengths: [0; RECENT_ROWS] }
    }

    /// Takes each row that has all its cells. Editors and spreadsheets leave off the last line end
    /// too, so that alone shows no cut.
    pub fn is_cut(&mut self, row: &Record) -> bool {
        let cell = row.cell(self.at);
        if row.whole {
            self.recent_lengths[row.line as usize % RECENT_ROWS] = cell.len();
            return false;
        }
        let Some(role) = self.role else { return false };
        let unit = number::parse(cell, self.decimal).map(|(_, unit)| unit);
        let ends_in_unit = role.quantity().zip(unit).and_then(|(of, unit)| of.factor(unit));
        ends_in_unit.is_none() && self.recent_lengths.iter().any(|&length| cell.len() < length)
    }
}
