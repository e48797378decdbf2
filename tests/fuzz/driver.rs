//! Runs a fuzz target: over its seeds in `cargo test`, and under libFuzzer in `tests/fuzz.sh`.
//! Each crate with parsers includes this file in its own tests, where private code is in reach.

// `tests/fuzz/rustc.sh` sets `fuzzing`.
#![allow(unexpected_cfgs)]

#[cfg(fuzzing)]
#[path = "libfuzzer.rs"]
mod libfuzzer;

use std::panic::catch_unwind;

/// A family of parsers within a target: its name, and a function that panics at a fault.
pub type Part = (&'static str, fn(&[u8]));

/// An input that begins with this byte plus N goes to part N. No text begins so, and every other
/// input goes to the first part, so that recordings serve as seeds just as they are.
const SELECTOR: u8 = 0xf5;

/// Parts the files or values of one input.
const DIVIDER: &[u8] = b"\n--\n";

/// `built` has the seeds that are easier made than written, each with the name of its part.
pub fn run(target: &str, parts: &'static [Part], built: &[(&str, Vec<u8>)]) {
    let path = format!("{}/../tests/fuzz/seeds/{target}.txt", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let written = text.split("\n=== ").skip(1).map(|seed| {
        let (part, escaped) = seed.split_once('\n').unwrap();
        (part, unescaped(escaped))
    });
    let seeds: Vec<_> = written.chain(built.iter().cloned()).collect();
    for (name, _) in parts {
        assert!(seeds.iter().any(|(part, _)| part == name), "{path} has no seed for {name}");
    }
    let input = |(part, bytes): (&str, Vec<u8>)| {
        let position = parts.iter().position(|(name, _)| *name == part).expect(part);
        [&[SELECTOR + position as u8], &bytes[..]].concat()
    };
    let inputs: Vec<Vec<u8>> = seeds.into_iter().map(input).collect();
    #[cfg(fuzzing)]
    libfuzzer::run(parts, &inputs);
    for input in inputs {
        let ((name, part), bytes) = selected(parts, &input);
        assert!(catch_unwind(|| part(bytes)).is_ok(), "=== {name}\n{}", escaped(bytes));
    }
}

fn selected<'a>(parts: &[Part], input: &'a [u8]) -> (Part, &'a [u8]) {
    let chosen = input.split_first().and_then(|(first, rest)| {
        Some((*parts.get(usize::from(first.checked_sub(SELECTOR)?))?, rest))
    });
    chosen.unwrap_or((parts[0], input))
}

/// As a file of seeds holds it.
fn escaped(bytes: &[u8]) -> String {
    let byte = |byte: &u8| match byte {
        b'\n' | b' '..=b'[' | b']'..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    String::from_iter(bytes.iter().map(byte)).replace("\n===", "\n\\x3d==")
}

fn unescaped(text: &str) -> Vec<u8> {
    let mut runs = text.split("\\x");
    let mut bytes = Vec::from(runs.next().unwrap());
    for run in runs {
        bytes.push(u8::from_str_radix(&run[..2], 16).unwrap());
        bytes.extend(run[2..].bytes());
    }
    bytes
}

/// The input as the several files or values that a part needs. Those that it lacks are empty.
pub fn pieces<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let end = input.windows(DIVIDER.len()).position(|window| window == DIVIDER);
        let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
        input = rest.strip_prefix(DIVIDER).unwrap_or(rest);
        piece
    })
}
