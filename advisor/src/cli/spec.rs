//! Reads the SPEC of `perstep compare`, and the numbers in it. Their ranges are checked later.

use std::collections::BTreeMap;

use perstep_proto::v1::{OwnedCosts, Placement};

const KEYS: [&str; 9] = [
    "count",
    "price",
    "iterations-per-hour",
    "stall",
    "purchase",
    "years",
    "power",
    "staff",
    "licences",
];
/// A smaller number of parameters is in billions: nobody rents devices for so few.
const BILLIONS_BELOW: f64 = 10_000.0;

/// A number such as 2.40, $180M, 800k or 7e9.
pub fn amount(text: &str) -> Result<f64, String> {
    let digits = text.trim().trim_start_matches('$').replace('_', "").to_ascii_lowercase();
    let units = [('k', "e3"), ('m', "e6"), ('b', "e9"), ('t', "e12")];
    let long =
        units.iter().find_map(|(unit, power)| Some(digits.strip_suffix(*unit)?.to_owned() + power));
    let number = long.unwrap_or(digits).parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| format!("{text:?} is not a number such as 2.5, 800k or 180M"))
}

/// Such as 0.3 or 30%.
pub fn share(text: &str) -> Result<f64, String> {
    let share = text.strip_suffix('%').map_or(amount(text), |points| Ok(amount(points)? / 100.0));
    share.map_err(|_| format!("{text:?} is not a share such as 0.3 or 30%"))
}

pub fn parameters(text: &str) -> Result<f64, String> {
    let number = amount(text)?;
    Ok(if number.abs() < BILLIONS_BELOW && text.parse::<f64>().is_ok() {
        number * 1e9
    } else {
        number
    })
}

pub fn placement(text: &str) -> Result<Placement, String> {
    let mut parts = text.split(',').map(str::trim);
    let name = parts.next().filter(|name| !name.is_empty() && !name.contains('='));
    let name = name.ok_or("begin with an accelerator's name, as in h100,count=8")?;
    let mut values = BTreeMap::new();
    for part in parts.filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').ok_or_else(|| {
            format!("{part:?} is not KEY=VALUE; write numbers without commas, as in 1200 or 4.5M")
        })?;
        let key = key.trim().replace('_', "-").replace("licenses", "licences");
        if !KEYS.contains(&key.as_str()) {
            return Err(format!("unknown key {key:?}; the keys are {}", KEYS.join(", ")));
        }
        let value = if key == "stall" { share(value) } else { amount(value) };
        if values.insert(key.clone(), value.map_err(|fault| format!("{key}: {fault}"))?).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    let [count, price, rate, stall, owned @ ..] = KEYS.map(|key| values.get(key).copied());
    if let Some(count) = count.filter(|count| f64::from(*count as u32) != *count) {
        return Err(format!("count must be a whole number of devices, not {count}"));
    }
    let owned = match owned {
        [None, None, None, None, None] => None,
        [Some(purchase_usd), Some(years), power, staff, licences] => Some(OwnedCosts {
            purchase_usd,
            years,
            power_usd_per_year: power.unwrap_or(0.0),
            staff_usd_per_year: staff.unwrap_or(0.0),
            licences_usd_per_year: licences.unwrap_or(0.0),
        }),
        _ => return Err("owned hardware needs both purchase and years".into()),
    };
    Ok(Placement {
        accelerator: name.to_owned(),
        device_count: count.map(|count| count as u32),
        usd_per_device_hour: price,
        iterations_per_hour: rate,
        stall,
        owned,
    })
}
