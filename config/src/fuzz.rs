//! The fuzz target for settings. `docs/fuzzing.md` says how to run it.

#[path = "../../tests/fuzz/driver.rs"]
mod driver;

use std::path::Path;

use crate::prices::{check_price, skypilot};
use crate::{AdvisorConfig, AgentConfig, MetricsUrl, StepPattern, catalog, load};

#[test]
fn settings() {
    // The examples, with every setting switched on.
    let example = |text: &str| {
        let lines = text.lines().filter(|line| !line.starts_with("# "));
        String::from_iter(lines.flat_map(|line| [line.trim_start_matches('#'), "\n"])).into_bytes()
    };
    let seeds = [
        ("advisor", example(include_str!("../examples/advisor.toml"))),
        ("agent", example(include_str!("../examples/agent.toml"))),
    ];
    driver::run(
        "settings",
        &[("prices", prices), ("advisor", advisor), ("agent", agent), ("names", names)],
        &seeds,
    );
}

fn prices(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    for offer in skypilot::read(file.path()).into_iter().flat_map(|import| import.offers) {
        let usd = offer.usd_per_device_hour();
        assert!(offer.devices > 0 && usd.is_finite() && usd > 0.0, "{offer:?}");
    }
}

/// The files that the settings name are not opened.
fn advisor(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(config) = load::parse::<AdvisorConfig>(Path::new("advisor.toml"), &text) else { return };
    config.price_book().warnings();
    for price in config.prices {
        assert!(check_price(price.hourly()).is_ok(), "{price:?}");
    }
}

fn agent(input: &[u8]) {
    let outcome = load::parse::<AgentConfig>(Path::new("a.toml"), &String::from_utf8_lossy(input));
    assert!(outcome.err().is_none_or(|error| error.to_string().starts_with("a.toml:")));
}

fn names(input: &[u8]) {
    let [name, url, pattern] = driver::pieces(input).map(String::from_utf8_lossy);
    assert!(catalog::slice(&name).is_none_or(|(_, chips)| chips > 0));
    if let Some(model) = catalog::with_memory(&name, 4e10) {
        assert_eq!(catalog::find(&model.name), Some(model));
    }
    if let Ok(url) = url.parse::<MetricsUrl>() {
        assert_eq!(url.to_string().parse(), Ok(url));
    }
    if let Ok(pattern) = pattern.parse::<StepPattern>() {
        assert!(pattern.regex().capture_names().any(|name| name == Some("step")));
    }
}
