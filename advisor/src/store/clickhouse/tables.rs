//! The tables. `docs/clickhouse.md` describes them, and people's queries rely on them: add columns,
//! but never change one.

use perstep_proto::v1::Metric;

use crate::period::{DAY, SECOND, WEEK};

/// What a column holds, which decides its codec on servers that have codecs.
#[derive(Clone, Copy)]
pub enum Holds {
    /// One of a few strings.
    Label,
    /// Numbers that ascend within a part.
    Times,
    /// Numbers that vary in their low bits.
    Readings,
    /// Values by which rows are looked up, outside the table's key.
    Sought,
    Other,
}

pub struct Column {
    pub name: String,
    pub kind: String,
    pub holds: Holds,
}

/// A table's time, and how many milliseconds of it make a partition.
#[derive(Clone, Copy)]
pub struct Partitions {
    pub column: &'static str,
    pub length: i64,
}

pub struct Table {
    pub name: &'static str,
    columns: &'static [(&'static str, &'static str, Holds)],
    /// The kind of `MergeTree`, and its arguments.
    pub engine: (&'static str, &'static str),
    pub order: &'static str,
    pub partitions: Option<Partitions>,
    /// Rows that replace or cancel one another must meet on a shard.
    pub shard_by: &'static str,
    /// The rows that are read to find one. Tables with long rows have fewer.
    pub granule: u32,
}

use Holds::{Label, Other, Readings, Sought, Times};

/// It is made first, so that its presence marks the other tables as perstep's.
pub const FORMAT: Table = Table {
    name: "format",
    columns: &[("version", "UInt32", Other)],
    engine: ("Replacing", ""),
    order: "version",
    partitions: None,
    shard_by: "version",
    granule: 8192,
};

pub const SAMPLES: Table = Table {
    name: "samples",
    columns: &[
        ("hour", "DateTime", Times),
        ("node_id", "String", Label),
        ("device_id", "String", Label),
        ("source", "String", Label),
        ("metric_bits", "UInt64", Other),
        ("end_ms", "Int64", Times),
        ("interval_ms", "UInt32", Readings),
    ],
    engine: ("Replacing", ""),
    // Ten minutes lie together, so that reading one back does not read its whole hour.
    order: "hour, intDiv(end_ms, 600000), node_id, device_id, source, metric_bits, end_ms",
    partitions: Some(Partitions { column: "hour", length: DAY }),
    shard_by: "node_id",
    granule: 8192,
};

pub const BATCHES: Table = Table {
    name: "batches",
    columns: &[
        ("slot", "DateTime", Times),
        ("node_id", "String", Label),
        ("from_ms", "Int64", Times),
        ("to_ms", "Int64", Times),
        ("digest", "UInt64", Other),
        ("record", "String", Other),
    ],
    engine: ("Replacing", ""),
    order: "slot, node_id, to_ms, digest",
    partitions: Some(Partitions { column: "slot", length: DAY }),
    shard_by: "node_id",
    granule: 1024,
};

pub const EVIDENCE: Table = Table {
    name: "evidence",
    columns: &[
        ("hour", "DateTime", Times),
        ("node_id", "String", Label),
        ("minute", "DateTime", Times),
        ("version", "UInt64", Other),
        ("device_ids", "Array(String)", Label),
        ("device_indexes", "Array(UInt32)", Other),
        ("slices", "Array(UInt8)", Other),
        ("metrics", "Array(String)", Label),
        ("covered_ms", "Array(UInt32)", Other),
        ("means", "Array(Float32)", Other),
        ("maxima", "Array(Int64)", Other),
        ("roster", "String", Other),
        ("record", "String", Other),
    ],
    engine: ("Replacing", "version"),
    order: "hour, node_id, minute",
    partitions: Some(Partitions { column: "hour", length: DAY }),
    shard_by: "node_id",
    granule: 256,
};

pub const LEDGERS: Table = Table {
    name: "ledgers",
    columns: &[
        ("hour", "DateTime", Times),
        ("node_id", "String", Label),
        ("version", "UInt64", Other),
        ("weight", "UInt64", Other),
        ("job_ids", "Array(String)", Other),
        ("models", "Array(String)", Label),
        ("causes", "Array(String)", Label),
        ("device_seconds", "Array(Float64)", Other),
        ("sums", "String", Other),
        ("record", "String", Other),
    ],
    engine: ("Replacing", "version"),
    order: "hour, node_id",
    partitions: Some(Partitions { column: "hour", length: WEEK }),
    shard_by: "node_id",
    granule: 512,
};

pub const JOBS: Table = Table {
    name: "jobs",
    columns: &[
        ("id", "String", Other),
        ("revision", "UInt64", Other),
        ("sign", "Int8", Other),
        ("name", "String", Other),
        ("cluster", "String", Label),
        ("first_ms", "Int64", Other),
        ("last_ms", "Int64", Other),
        ("user", "String", Other),
        ("account", "String", Other),
        ("part_of", "String", Other),
        ("workload", "String", Sought),
        ("meeting", "String", Sought),
        ("record", "String", Other),
    ],
    engine: ("VersionedCollapsing", "sign, revision"),
    order: "id, revision",
    partitions: None,
    shard_by: "id",
    granule: 256,
};

pub const NODES: Table = Table {
    name: "nodes",
    columns: &[
        ("id", "String", Other),
        ("revision", "UInt64", Other),
        ("sign", "Int8", Other),
        ("name", "String", Other),
        ("cluster", "String", Label),
        ("first_ms", "Int64", Other),
        ("last_ms", "Int64", Other),
        ("record", "String", Other),
    ],
    ..JOBS
};

pub const DOCUMENTS: Table = Table {
    name: "documents",
    columns: &[
        ("name", "String", Other),
        ("version", "UInt64", Other),
        ("removed", "UInt8", Other),
        ("body", "String", Other),
    ],
    engine: ("Replacing", "version"),
    order: "name",
    partitions: None,
    shard_by: "name",
    granule: 16,
};

pub const JOURNAL: Table = Table {
    name: "journal",
    columns: &[
        ("written", "DateTime", Times),
        ("advisor", "UInt64", Other),
        ("list", "UInt8", Other),
        ("number", "UInt64", Times),
        ("oldest_ms", "Int64", Other),
        ("node_ids", "Array(String)", Other),
        ("from_ms", "Array(Int64)", Times),
        ("to_ms", "Array(Int64)", Times),
    ],
    engine: ("Replacing", ""),
    order: "advisor, list, number",
    partitions: Some(Partitions { column: "written", length: DAY }),
    shard_by: "advisor",
    granule: 256,
};

pub const PROGRESS: Table = Table {
    name: "progress",
    columns: &[
        ("advisor", "UInt64", Other),
        ("list", "UInt8", Other),
        ("writer", "UInt64", Other),
        ("done", "UInt64", Other),
        ("tick", "UInt64", Other),
    ],
    engine: ("Replacing", "tick"),
    order: "advisor, list, writer",
    partitions: None,
    shard_by: "writer",
    granule: 8192,
};

pub const ALL: [&Table; 10] = [
    &FORMAT, &SAMPLES, &BATCHES, &EVIDENCE, &LEDGERS, &JOBS, &NODES, &DOCUMENTS, &JOURNAL,
    &PROGRESS,
];

/// The bytes of the narrowest integer that holds all of a metric's possible values.
pub fn width(metric: Metric) -> usize {
    let most = *metric.possible().end();
    [2, 4].into_iter().find(|bytes| most < 1 << (8 * bytes)).unwrap_or(8)
}

impl Table {
    pub fn columns(&self) -> Vec<Column> {
        let declared = self.columns.iter().map(|(name, kind, holds)| Column {
            name: (*name).into(),
            kind: (*kind).into(),
            holds: *holds,
        });
        let metrics = Metric::all().filter(|_| self.name == SAMPLES.name).map(|metric| Column {
            name: metric.name(),
            kind: format!("Nullable(UInt{})", 8 * width(metric)),
            holds: Readings,
        });
        declared.chain(metrics).collect()
    }
}

impl Partitions {
    /// The number of a row's partition, as SQL. It depends on no time zone.
    pub fn number(self) -> String {
        format!("intDiv(toUInt32({}), {})", self.column, self.length / SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_columns_of_format_1_keep_their_names_and_types() {
        let counts = [1, 7 + 54, 6, 13, 10, 13, 8, 4, 8, 5];
        let columns =
            ALL.iter().zip(counts).flat_map(|(it, count)| it.columns().into_iter().take(count));
        let words = columns.flat_map(|column| [column.name, column.kind]);
        assert_eq!(perstep_proto::stable_id(words), "b99a42c416681043");
    }

    #[test]
    fn each_metric_has_a_bit() {
        assert!(Metric::all().all(|metric| (metric as u32) < u64::BITS));
    }
}
