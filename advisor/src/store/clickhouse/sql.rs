//! Values as SQL, and the conversions of time that the tables need.

use std::fmt::Write;

use crate::period::{Period, SECOND, floor};

/// How many values one `IN` lists, which keeps a statement within the server's limits.
pub const LISTED: usize = 2000;

/// A string literal. All but plain characters are escaped, so no text can end it.
pub fn text(value: impl AsRef<[u8]>) -> String {
    let mut literal = String::from("'");
    for byte in value.as_ref() {
        match byte.is_ascii_alphanumeric() || b"-_./".contains(byte) {
            true => literal.push(char::from(*byte)),
            false => drop(write!(literal, "\\x{byte:02X}")),
        }
    }
    literal + "'"
}

/// The condition that `column` is one of `values`, of which there must be some.
pub fn among<T: AsRef<str>>(column: &str, values: impl IntoIterator<Item = T>) -> String {
    let values = Vec::from_iter(values.into_iter().map(|value| text(value.as_ref())));
    format!("{column} IN ({})", values.join(", "))
}

pub fn begins(column: &str, prefix: &str) -> String {
    // No UTF-8 holds this byte.
    let end = [prefix.as_bytes(), &[0xff]].concat();
    format!("{column} >= {} AND {column} < {}", text(prefix), text(end))
}

/// The `DateTime` of the second in which `ms` lies, or else the nearest that there is.
pub fn date_time(ms: i64) -> u32 {
    (ms / SECOND).clamp(0, u32::MAX.into()) as u32
}

pub fn ms_of(date_time: u32) -> i64 {
    i64::from(date_time) * SECOND
}

/// The condition that the `DateTime` in `column` lies in `period`.
pub fn within(column: &str, period: Period) -> String {
    let [from, to] = [period.from, period.to].map(|ms| date_time(ms.saturating_add(SECOND - 1)));
    format!("{column} >= toDateTime({from}) AND {column} < toDateTime({to})")
}

/// The condition that `column` is the start of a `unit` that `period` touches.
pub fn touching(column: &str, unit: i64, period: Period) -> String {
    within(column, Period::new(floor(period.from, unit), period.to))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_its_literal() {
        assert_eq!(text("a-1'); \\\0é"), r"'a-1\x27\x29\x3B\x20\x5C\x00\xC3\xA9'");
    }

    #[test]
    fn a_period_holds_the_whole_seconds_in_it_and_any_period_can_be_asked() {
        assert_eq!(
            within("t", Period::new(1001, 3000)),
            "t >= toDateTime(2) AND t < toDateTime(3)"
        );
        assert_eq!(
            within("t", Period::new(i64::MIN, i64::MAX)),
            "t >= toDateTime(0) AND t < toDateTime(4294967295)"
        );
    }
}
