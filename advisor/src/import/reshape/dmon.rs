//! `nvidia-smi dmon`, in columns or with `--format csv`.

use anyhow::{Result, bail, ensure};

use super::Writer;
use crate::import::last_cell::LastCell;
use crate::import::names::{self, Role};
use crate::import::records::{Record, Separator};
use crate::import::rounds::{MAX_GPUS, median};
use crate::import::source::Source;
use crate::import::{HALF_WRITTEN, Options, devices};

/// dmon's names, and the same with the units of its second line.
const COLUMNS: [(&str, &str); 24] = [
    ("gpu", "index"),
    ("pwr", "power_w"),
    ("gtemp", "temp_c"),
    ("sm", "gpu_util_pct"),
    ("mem", "mem_util_pct"),
    ("mclk", "mem_clock_mhz"),
    ("pclk", "sm_clock_mhz"),
    ("fb", "memory_used_mib"),
    ("sbecc", "ecc_sbe_vol_total"),
    ("dbecc", "ecc_dbe_vol_total"),
    ("rxpci", "pcie_rx_mib_s"),
    ("txpci", "pcie_tx_mib_s"),
    ("gract", "gr_engine_active_pct"),
    ("smutil", "sm_active_pct"),
    ("smocc", "sm_occupancy_pct"),
    ("mmaact", "tensor_active_pct"),
    ("dram", "dram_active_pct"),
    ("fp16", "fp16_active_pct"),
    ("fp32", "fp32_active_pct"),
    ("fp64", "fp64_active_pct"),
    ("pcirx", "pcie_rx_mib_s"),
    ("pcitx", "pcie_tx_mib_s"),
    ("nvlrx", "nvlink_rx_mib_s"),
    ("nvltx", "nvlink_tx_mib_s"),
];
/// Names that no other tool gives a column. Each of dmon's groups has one.
const OWN: [&str; 9] =
    ["gtemp", "enc", "pclk", "pviol", "bar1", "sbecc", "rxpci", "mmaact", "smutil"];
const SEPARATORS: [Separator; 4] =
    [Separator::Byte(b','), Separator::Byte(b';'), Separator::Byte(b'\t'), Separator::Spaces];

struct Header {
    separator: Separator,
    /// From `gpu` on where spaces separate them, as a time may have any number of words.
    names: Vec<String>,
    gpu_at: usize,
    /// What the cells before `names` are, where the header says.
    leading: Vec<Role>,
}

impl Header {
    fn of(separator: Separator, cells: &[String]) -> Option<Self> {
        let bare = cells.iter().map(|cell| cell.trim_matches(['#', ' ']).to_lowercase());
        let mut before: Vec<String> = bare.collect();
        let at = before.iter().position(|name| name == "gpu")?;
        let first = if separator == Separator::Spaces { at } else { 0 };
        let (names, gpu_at) = (before.split_off(first), at - first);
        let has = |name: &str| names.iter().any(|known| known == name);
        let mut leading = names::columns(&before);
        leading.sort_by_key(|column| column.at);
        let leading: Vec<Role> = leading.iter().map(|column| column.role).collect();
        let is_dmon = OWN.into_iter().any(has) || (has("sm") && has("mem"));
        let plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let only_times = leading.iter().all(|role| matches!(role, Role::Time | Role::Date));
        (is_dmon && only_times && names.iter().all(plain)).then_some(Self {
            separator,
            names,
            gpu_at,
            leading,
        })
    }

    fn in_line(record: &mut Record) -> Option<Self> {
        SEPARATORS.into_iter().find_map(|separator| {
            record.split(separator);
            Self::of(separator, &record.names())
        })
    }

    /// For `--format noheader`.
    fn given(columns: &str, row: &mut Record) -> Option<Self> {
        let names: Vec<String> = columns.split(',').map(str::to_owned).collect();
        SEPARATORS.into_iter().find_map(|separator| {
            row.split(separator);
            Self::of(separator, &names).filter(|_| row.fits(names.len()))
        })
    }

    fn is_of_processes(&self) -> bool {
        self.names.iter().any(|name| name == "pid")
    }
}

pub fn is_header(record: &mut Record) -> bool {
    Header::in_line(record).is_some_and(|header| !header.is_of_processes())
}

/// The header, and the line from which to read.
fn find(opening: &mut [Record], options: &Options) -> Option<(Header, u64)> {
    let written = opening.iter_mut().find_map(|line| Some((Header::in_line(line)?, line.line)));
    written.or_else(|| {
        let columns = options.columns.as_deref()?;
        opening.iter_mut().find_map(|row| Some((Header::given(columns, row)?, row.line)))
    })
}

fn is_index(cell: &[u8]) -> bool {
    devices::index(cell).is_some_and(|index| index < MAX_GPUS as u32)
}

pub fn table(source: &Source, options: &Options) -> Result<Option<Source>> {
    let mut opening = source.opening()?;
    let Some((header, first_line)) = find(&mut opening, options) else { return Ok(None) };
    ensure!(
        !header.is_of_processes(),
        "it is nvidia-smi pmon output, which shows processes; record the GPUs with nvidia-smi dmon"
    );
    // A script may put a time before each row and leave the header as it is.
    let leads = opening.iter_mut().filter(|row| row.line >= first_line).filter_map(|row| {
        row.split(header.separator);
        let lead = row.filled().checked_sub(header.names.len())?;
        is_index(row.cell(lead + header.gpu_at)).then_some(lead as i64)
    });
    let lead = median(leads).map_or(0, |lead| lead as usize);
    let lead = lead.max(header.leading.len());
    // `-o D` alone gives days, which time nothing.
    let timed = lead > 0 && header.leading != [Role::Date];

    let name = |own: &String| match COLUMNS.iter().find(|(name, _)| name == own) {
        Some((_, name)) => (*name).to_owned(),
        None => own.clone(),
    };
    let names = timed.then(|| "time".to_owned()).into_iter().chain(header.names.iter().map(name));
    let mut writer = Writer::new(&names.collect::<Vec<_>>(), 1)?;
    let (width, mut notes) = (lead + header.names.len(), Vec::new());
    let mut last_cell = LastCell::named(width, header.names.last().map(name).as_deref());
    source.lines(|record| {
        record.split(header.separator);
        let fits = record.fits(width) && is_index(record.cell(lead + header.gpu_at));
        if record.line < first_line || record.filled() == 0 {
            return Ok(());
        } else if (fits && last_cell.is_cut(record)) || !(fits || record.whole) {
            notes.push(HALF_WRITTEN.into());
        } else if fits {
            let time = record.cells().take(lead).collect::<Vec<_>>().join(&b' ');
            let cells = record.cells().take(width).skip(lead);
            writer.row(record, timed.then_some(&time[..]).into_iter().chain(cells))?;
        } else if record.cells().all(|cell| !cell.to_ascii_lowercase().ends_with(b"idx")) {
            match Header::in_line(record) {
                Some(again) if again.names == header.names => {}
                Some(_) => bail!(
                    "line {}: a header with other columns begins; split the file there",
                    record.line
                ),
                None => writer.misfit(record)?,
            }
        }
        Ok(())
    })?;
    writer.finish(source, "nvidia-smi dmon", notes).map(Some)
}
