//! Any file is refused, or gives only possible readings of the devices that it lists.

use super::{Item, Options, read};
use crate::fuzz::{assert_sound, holding, pieces};
use crate::recorded::{self, Given};
use crate::scenario::flat_price;

pub fn file(input: &[u8]) {
    check(input, &Options::default());
}

/// The file follows the value of `--columns`.
pub fn columns(input: &[u8]) {
    let [names, file] = pieces(input);
    let columns = Some(String::from_utf8_lossy(names).into()).filter(|_| !names.is_empty());
    check(file, &Options { columns, interval: Some(2.0), ..Options::default() });
}

/// As `perstep analyze` reads one file or two.
pub fn analyze(input: &[u8]) {
    let files = pieces::<2>(input).into_iter().filter(|bytes| !bytes.is_empty());
    let files = Vec::from_iter(files.map(holding));
    let paths = Vec::from_iter(files.iter().map(|file| file.path().to_owned()));
    let given = Given { accelerator: Some("h100".into()), devices: None };
    if let Ok(found) = recorded::assess(&paths, &Options::default(), &given, &flat_price(3.6)) {
        assert_sound(&found);
    }
}

fn check(bytes: &[u8], options: &Options) {
    let mut devices = 0;
    let recording = read(holding(bytes).path(), options, &mut |item| {
        if let Item::Row { device, interval_ms, values, .. } = item {
            devices = devices.max(device as usize + 1);
            assert!(interval_ms > 0);
            for &(metric, stored) in values {
                assert!(metric.encode(metric.decode(stored as f64)).is_some(), "{values:?}");
            }
        }
    });
    assert!(recording.ok().is_none_or(|recording| recording.devices.len() >= devices));
}
