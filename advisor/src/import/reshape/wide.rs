//! Tables with columns for each GPU, such as `gpu0_util,gpu1_util`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use perstep_proto::v1::Metric;

use super::{Writer, wandb};
use crate::import::last_cell::LastCell;
use crate::import::layout::SEPARATORS;
use crate::import::names::{self, Role, role};
use crate::import::records::{Record, Separator};
use crate::import::source::Source;
use crate::import::{HALF_WRITTEN, Options, loose_names, number};

/// A column that belongs to one GPU.
pub struct Owned {
    pub at: usize,
    /// The machine, where the name tells several apart, and the index.
    pub gpu: (String, u32),
    /// The name without the GPU.
    pub name: String,
}

/// Reads `gpu0_util`, `GPU 0 Power (W)`, `util_gpu0` and `gpu_util_0`.
fn split_name(name: &str) -> Option<(u32, String)> {
    let spaced = name.to_lowercase().replace('%', " pct ").replace("cuda", "gpu");
    let spaced = spaced.replace("gpu", " gpu ");
    let mut words: Vec<&str> =
        spaced.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let at = words.iter().position(|word| word.parse::<u8>().is_ok()).filter(|at| *at > 0)?;
    let gpu = words.remove(at).parse().ok()?;
    let named = words.contains(&"gpu");
    words.retain(|word| *word != "gpu");
    let name = match words[..] {
        ["w"] => "power_w".into(),
        ["used", unit] => format!("memory_used_{unit}"),
        _ => format!("gpu_{}", words.join("_")),
    };
    let fits = match role(&name)? {
        Role::Reading(metric) => named || metric == Metric::Duty,
        Role::MemoryTotal | Role::Model | Role::Uuid => named,
        _ => false,
    };
    fits.then_some((gpu, name))
}

pub fn is_for_one_gpu(name: &str) -> bool {
    wandb::key(name).is_some() || split_name(name).is_some()
}

/// Whether the GPUs' own columns say more than any that is for none in particular.
fn is_wide(header: &[String]) -> bool {
    let roles = header.iter().filter_map(|name| role(&split_name(name)?.1));
    let readings: Vec<Role> = roles.filter(|role| matches!(role, Role::Reading(_))).collect();
    header.iter().any(|name| wandb::key(name).is_some())
        || readings.contains(&Role::Reading(Metric::Duty))
        || (!readings.is_empty() && !names::has_reading(&names::columns(header)))
}

/// The line of the header, or the line before the first row, with its separator and names.
fn find(opening: &mut [Record], options: &Options) -> Option<(u64, Separator, Vec<String>)> {
    let given = options.columns.iter().flat_map(|names| names.split(','));
    let given: Vec<String> = given.map(|name| name.trim().to_owned()).collect();
    let renamed = is_wide(&given);
    for record in opening {
        let split = |separator: &Separator| {
            record.split(*separator);
            record.filled()
        };
        let separator = SEPARATORS.into_iter().max_by_key(split)?;
        record.split(separator);
        let names = record.names();
        // A wandb run's name may start with a digit.
        let is_row = record.has_number() && names.iter().all(|name| wandb::key(name).is_none());
        if renamed && names.len() == given.len() {
            return Some((record.line - u64::from(is_row), separator, given));
        } else if !is_row && names.len() > 1 && is_wide(&names) {
            return Some((record.line, separator, names));
        }
    }
    None
}

/// Gives one name to the columns that mean the same, since they are to become one column.
fn spelled_alike(mut owned: Vec<Owned>) -> Result<Vec<Owned>> {
    let meaning = |it: &Owned| {
        names::columns(std::slice::from_ref(&it.name)).pop().map(|it| (it.role, it.stated))
    };
    let meanings: Vec<_> = owned.iter().map(meaning).collect();
    for at in 0..owned.len() {
        let first = meanings.iter().position(|other| *other == meanings[at]).unwrap_or(at);
        owned[at].name = owned[first].name.clone();
    }
    let has = |gpu, name| owned.iter().any(|it| it.gpu == gpu && it.name == name);
    for (a, of_a) in owned.iter().zip(&meanings) {
        for (b, of_b) in owned.iter().zip(&meanings).filter(|(b, _)| b.name != a.name) {
            if of_a.map(|it| it.0) == of_b.map(|it| it.0) && !has(b.gpu.clone(), a.name.as_str()) {
                bail!(
                    "columns {} and {} give one reading of two GPUs in different units; name them \
                     alike with --columns",
                    a.at + 1,
                    b.at + 1
                );
            }
        }
    }
    Ok(owned)
}

pub fn table(source: &Source, options: &Options) -> Result<Option<Source>> {
    let Some((header_line, separator, header)) = find(&mut source.opening()?, options) else {
        return Ok(None);
    };
    let mut notes = Vec::new();
    let from_wandb = header.iter().any(|name| wandb::key(name).is_some());
    let owned = if from_wandb {
        wandb::columns(&header, options.wandb_run.as_deref(), &mut notes)?
    } else {
        let owned = header.iter().enumerate().filter_map(|(at, name)| {
            split_name(name).map(|(gpu, name)| Owned { at, gpu: (String::new(), gpu), name })
        });
        spelled_alike(owned.collect())?
    };
    let shared = header.iter().enumerate().filter_map(|(at, name)| {
        let name = wandb::clock(name).unwrap_or(name);
        if loose_names::is_epoch(name) {
            return Some((at, name));
        }
        let model = role(name)? == Role::Model && name.to_lowercase().contains("gpu");
        (model || matches!(role(name)?, Role::Time | Role::Date | Role::Host)).then_some((at, name))
    });
    let shared: Vec<(usize, &str)> = shared.collect();
    let readings: BTreeSet<&str> = owned.iter().map(|column| column.name.as_str()).collect();
    // For each GPU and reading, the columns that may hold it.
    let mut gpus: BTreeMap<&(String, u32), Vec<Vec<usize>>> = BTreeMap::new();
    for column in &owned {
        let places = gpus.entry(&column.gpu).or_insert_with(|| vec![Vec::new(); readings.len()]);
        let place = places.iter_mut().zip(&readings).find(|(_, name)| **name == column.name);
        place.into_iter().for_each(|(place, _)| place.push(column.at));
    }
    let labelled = gpus.keys().any(|(machine, _)| !machine.is_empty());
    let names = shared.iter().map(|(_, name)| *name).chain(["host", "gpu_index"]);
    let names: Vec<String> = names.chain(readings.iter().copied()).map(str::to_owned).collect();

    let mut writer = Writer::new(&names, gpus.len())?;
    let mut used = owned.iter().map(|it| (it.at, it.name.as_str())).chain(shared.iter().copied());
    let last_name = used.find_map(|(at, name)| (at == header.len() - 1).then_some(name));
    let mut last_cell = LastCell::named(header.len(), last_name);
    source.lines(|record| {
        record.split(separator);
        let fits = record.fits(header.len());
        let is_header = record.filled() == header.len()
            && record.cells().zip(&header).all(|(cell, name)| cell == name.as_bytes());
        if record.line <= header_line || record.filled() == 0 || is_header {
            return Ok(());
        } else if (fits && last_cell.is_cut(record)) || !(fits || record.whole) {
            notes.push(HALF_WRITTEN.into());
            return Ok(());
        } else if !record.has_number() && is_wide(&record.names()) {
            bail!("line {}: a header with other columns begins; split the file there", record.line);
        } else if !fits {
            return writer.misfit(record);
        }
        for ((machine, index), places) in &gpus {
            let first = |places: &Vec<usize>| {
                places.iter().map(|at| record.cell(*at)).find(|cell| !number::is_blank(cell))
            };
            // wandb gives the host's figures rows of their own.
            if places.iter().any(|places| first(places).is_some()) {
                let index = index.to_string();
                let machine = if labelled && machine.is_empty() { "primary" } else { machine };
                let cells = shared.iter().map(|(at, _)| record.cell(*at));
                let cells = cells.chain([machine.as_bytes(), index.as_bytes()]);
                writer.row(record, cells.chain(places.iter().map(|p| first(p).unwrap_or(b""))))?;
            }
        }
        Ok(())
    })?;
    writer.finish(source, if from_wandb { "wandb" } else { "CSV" }, notes).map(Some)
}
