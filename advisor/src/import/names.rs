//! What a column's name says about it.

use perstep_proto::v1::Metric;

use super::units::{KIB, MIB, PERCENT, Quantity};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Time,
    Date,
    Host,
    Index,
    Uuid,
    Bus,
    Model,
    /// How many GPUs the machine has.
    GpuCount,
    /// Filled in on the rows of a MIG instance.
    Instance,
    MemoryTotal,
    Reading(Metric),
}

impl Role {
    pub fn quantity(self) -> Option<Quantity> {
        match self {
            Self::Reading(metric) => Some(Quantity::of(metric)),
            Self::MemoryTotal => Some(Quantity::Bytes),
            Self::Time => Some(Quantity::Seconds),
            _ => None,
        }
    }
}

use Metric::*;
use Role::Reading;

/// Each role's names, without punctuation or a leading or trailing "gpu". Where a file has several
/// columns for one role, the name that comes first here wins. The number is the unit in which
/// nvidia-smi or DCGM writes the columns of those names.
#[rustfmt::skip]
const NAMES: &[(Role, Option<f64>, &str)] = &[
    (Role::Time, None, "timestamp datetime time ts timestamputc timeutc utc unixtime unixtimestamp \
        timestampunix timeunix epochtime timeepoch timestampepoch timestampiso tsiso isotime walltime sampletime \
        elapsed elapsedtime timeelapsed relativetime reltime t seconds"),
    (Role::Date, None, "date"),
    (Role::Host, None, "hostname host node nodename machine server"),
    (Role::Index, None, "gpuindex gpuid gpuidx gpunum gpunumber gpu deviceindex deviceid device \
        entityid entity nvmlindex index idx id"),
    (Role::Uuid, None, "uuid"),
    (Role::Bus, None, "pcibusid busid"),
    (Role::Model, None, "gpuname gpumodel modelname devicename productname gputype name model"),
    (Role::GpuCount, None, "count"),
    (Role::Instance, None, "gpuiid gpuinstanceid"),
    (Role::MemoryTotal, Some(MIB), "memory.total fbtotal fbttl"),
    (Role::MemoryTotal, None, "memorytotal memtotal totalmemory totalmem vramtotal memorymax"),
    (Reading(Duty), Some(PERCENT), "utilization.gpu gputl"),
    (Reading(Duty), None, "gpuutil gpuutilization utilizationgpu utilgpu utilization utilisation \
        util gpuusage gpuload gpubusy duty dutycycle smutil smutilization"),
    (Reading(Duty), Some(1.0), "grengineactive gract"),
    (Reading(MemoryDuty), Some(PERCENT), "utilization.memory memcopyutil mcutl"),
    (Reading(MemoryDuty), None, "utilizationmemory utilizationmem utilmemory utilmem memutil \
        memoryutil memoryutilization memutilization"),
    (Reading(SmActive), Some(1.0), "smactive smact smactivity"),
    (Reading(SmOccupancy), Some(1.0), "smoccupancy smocc"),
    (Reading(TensorActive), Some(1.0), "pipetensoractive tensoractive tenso tensoractivity \
        tensorcoreactive"),
    (Reading(DramActive), Some(1.0), "dramactive drama dramactivity"),
    (Reading(Fp16Active), Some(1.0), "pipefp16active fp16active fp16a"),
    (Reading(Fp32Active), Some(1.0), "pipefp32active fp32active fp32a"),
    (Reading(Fp64Active), Some(1.0), "pipefp64active fp64active fp64a"),
    (Reading(PcieTx), Some(1.0), "pcitx"),
    (Reading(PcieRx), Some(1.0), "pcirx"),
    (Reading(PcieTx), None, "pcietx"),
    (Reading(PcieRx), None, "pcierx"),
    (Reading(PcieTx), Some(KIB), "pcietxthroughput txtpt"),
    (Reading(PcieRx), Some(KIB), "pcierxthroughput rxtpt"),
    (Reading(NvlinkTx), Some(1.0), "nvltx"),
    (Reading(NvlinkRx), Some(1.0), "nvlrx"),
    (Reading(NvlinkTx), None, "nvlinktx"),
    (Reading(NvlinkRx), None, "nvlinkrx"),
    (Reading(MemoryUsed), Some(MIB), "memory.used fbused fbusd"),
    (Reading(MemoryUsed), None, "memoryused memused usedmemory usedmem vramused memoryusage \
        memusage vramusage gpumemory gpumem vram"),
    (Reading(Energy), Some(1e-3), "totalenergyconsumption totec"),
    (Reading(Energy), None, "totalenergy energy energyconsumption"),
    (Reading(Power), Some(1.0), "power.draw power.draw.average power.draw.instant"),
    (Reading(Power), None, "powerdraw powerusage power pwr powerconsumption powerused"),
    (Reading(PowerLimit), None, "enforcedpowerlimit eplmt powerlimit powermgmtlimit pmlmt powercap \
        powermax"),
    (Reading(SmClock), Some(1.0), "clockscurrentsm clockssm smclock clocksm smclk \
        clockscurrentgraphics clocksgr graphicsclock"),
    (Reading(MemoryClock), Some(1.0), "clockscurrentmemory clocksmem memclock memoryclock \
        clockmem mmclk"),
    (Reading(Temperature), Some(1.0), "temperature temp tmptr"),
    (Reading(ThrottleReasons), Some(1.0), "clockseventreasonsactive clocksthrottlereasonsactive \
        clockseventreasons clockthrottlereasons throttlereasons dvcctr"),
    (Reading(EccCorrected), Some(1.0), "eccerrorscorrectedvolatiletotal eccsbevoltotal"),
    (Reading(EccUncorrected), Some(1.0), "eccerrorsuncorrectedvolatiletotal eccdbevoltotal"),
    (Reading(RowsRemappedCorrectable), Some(1.0), "remappedrowscorrectable correctableremappedrows"),
    (Reading(RowsRemappedUncorrectable), Some(1.0), "remappedrowsuncorrectable \
        uncorrectableremappedrows"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub at: usize,
    pub name: String,
    pub role: Role,
    /// Natural units in one recorded unit, by the unit in the name.
    pub stated: Option<f64>,
    /// The same, by the habit of the tool that uses this name.
    pub customary: Option<f64>,
    /// Lower is better.
    pub rank: (usize, usize),
}

/// The columns that are understood, the best names first.
pub fn columns(names: &[String]) -> Vec<Column> {
    let mut columns: Vec<_> =
        names.iter().enumerate().filter_map(|(at, n)| column(at, n)).collect();
    columns.sort_by_key(|column| column.rank);
    columns
}

/// What a column of this name holds, if that is known.
pub fn role(name: &str) -> Option<Role> {
    columns(&[name.to_owned()]).first().map(|column| column.role)
}

pub fn has_reading(columns: &[Column]) -> bool {
    columns.iter().any(|column| matches!(column.role, Reading(_)))
}

fn column(at: usize, name: &str) -> Option<Column> {
    let lower = name.to_lowercase().replace('%', " pct ");
    let field = ["dcgm_fi_dev_", "dcgm_fi_prof_"].iter().find_map(|dcgm| lower.strip_prefix(dcgm));
    let parts = field.unwrap_or(&lower).split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<&str> = parts.filter(|word| !word.is_empty()).collect();
    // Any number of the last words may be the unit.
    (1..=words.len()).rev().find_map(|length| {
        let (stem, unit) = (words[..length].concat(), words[length..].concat());
        let dotted = words[..length].join(".");
        let spellings = [
            lower.starts_with(&dotted).then_some(dotted.as_str()),
            Some(stem.as_str()),
            stem.strip_prefix("gpu").or(stem.strip_suffix("gpu")),
            (stem == "gpu").then_some("util"),
        ];
        spellings.into_iter().flatten().find_map(|spelling| {
            let (rank, role, customary) = look_up(spelling)?;
            let stated = match unit.as_str() {
                "" => None,
                unit => Some(role.quantity()?.factor(unit.as_bytes())?),
            };
            let dcgm_percent = (field == Some("gpu_util")).then_some(PERCENT);
            let customary = customary.or(dcgm_percent);
            Some(Column { at, name: name.to_owned(), role, stated, customary, rank })
        })
    })
}

fn look_up(spelling: &str) -> Option<((usize, usize), Role, Option<f64>)> {
    NAMES.iter().enumerate().find_map(|(row, (role, customary, names))| {
        let place = names.split(' ').position(|name| name == spelling)?;
        Some(((row, place), *role, *customary))
    })
}
