//! Numbers as people read them, for advice and tables alike.

/// Three significant digits, without an exponent.
pub fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    // The nudge keeps 0.9996 from gaining a fourth digit as it rounds up.
    let decimals = (2.0 - (value.abs() * 1.0005).log10().floor()).clamp(0.0, 9.0) as usize;
    grouped(format!("{value:.decimals$}"))
}

/// Cents on ordinary sums, none on large ones, and more on the cost of a short step.
pub fn usd(value: f64) -> String {
    let digits = match value.abs() {
        size if size >= 999.995 => grouped(format!("{:.0}", size)),
        size if size >= 0.9995 || size == 0.0 => format!("{size:.2}"),
        size => number(size),
    };
    format!("{}${digits}", if value < 0.0 { "-" } else { "" })
}

/// A forecast, whose cents mean nothing.
pub fn rough_usd(value: f64) -> String {
    match value.abs() {
        size if size >= 9.995 => {
            format!("{}${}", if value < 0.0 { "-" } else { "" }, grouped(format!("{size:.0}")))
        }
        _ => usd(value),
    }
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        points if points > 0.0 && points < 0.05 => "<0.1%".into(),
        points if points > 0.0 && points < 0.95 => format!("{points:.1}%"),
        points => format!("{points:.0}%"),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        s if s < 120.0 => format!("{s:.0} s"),
        s if s < 7200.0 => format!("{:.0} min", s / 60.0),
        s if s < 72.0 * 3600.0 => format!("{:.1} h", s / 3600.0),
        s => format!("{:.1} days", s / 86_400.0),
    }
}

/// A time to repay. Prices and workloads change too much for a figure beyond a year.
pub fn payback(seconds: f64) -> String {
    if seconds > 365.0 * 86_400.0 { "over a year".into() } else { duration(seconds) }
}

pub const GIB: f64 = (1u64 << 30) as f64;

pub fn gib(bytes: f64) -> String {
    format!("{:.1} GiB", bytes / GIB)
}

/// Such as "1 device" and "8 devices".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", grouped(number.to_string()), if number == 1 { "" } else { "s" })
}

/// The parts of a sentence between its semicolons, except those within brackets.
pub fn clauses(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let ends_clause = move |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ';' && depth <= 0
    };
    text.split(ends_clause).map(str::trim)
}

fn grouped(mut digits: String) -> String {
    let first = usize::from(digits.starts_with('-'));
    let mut at = digits.find('.').unwrap_or(digits.len());
    while at > first + 3 {
        at -= 3;
        digits.insert(at, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_keep_the_digits_that_matter() {
        let shown = [0.001_123_4, 0.128, 153.6, 12_345.6, -3.0, 0.0].map(usd);
        assert_eq!(shown, ["$0.00112", "$0.128", "$153.60", "$12,346", "-$3.00", "$0.00"]);
    }

    #[test]
    fn a_forecast_has_cents_only_under_ten_dollars() {
        assert_eq!([557.89, -1234.5, 4.2].map(rough_usd), ["$558", "-$1,234", "$4.20"]);
    }

    #[test]
    fn a_payback_beyond_a_year_has_no_figure() {
        assert_eq!([7.0, 5122.9].map(|days| payback(days * 86_400.0)), ["7.0 days", "over a year"]);
    }

    #[test]
    fn a_small_share_is_not_shown_as_none() {
        assert_eq!([0.0, 0.0017, 0.83].map(percent), ["0%", "0.2%", "83%"]);
    }
}
