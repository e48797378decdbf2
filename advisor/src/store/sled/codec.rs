//! Compresses the columns of sealed facts.

use anyhow::{Context, Result, ensure};
use pco::standalone::FileDecompressor;
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use perstep_proto::v1::{Column, Frame};

use crate::records::packed::Form;
use crate::records::{Block, Facts, Packed, PackedFrame};

/// Higher levels cost much more time and save little on series this short.
const LEVEL: usize = 4;
/// A block covers about four hours at most, with at most one row for each millisecond.
const MOST_ROWS: u32 = 1 << 24;

/// Whether values lie clearly nearer to their neighbours than to their mean. This and the next spare
/// pco its costly trials. The choices are recorded in the column, so they are no part of the format.
fn moves_slowly(values: &[i64]) -> bool {
    let sum = values.iter().fold(0, |sum: i64, value| sum.wrapping_add(*value));
    let mean = sum / values.len() as i64;
    let spread = values.iter().map(|value| value.abs_diff(mean)).fold(0, u64::wrapping_add);
    let moved = values.windows(2).map(|pair| pair[0].abs_diff(pair[1])).fold(0, u64::wrapping_add);
    moved < spread - spread / 8
}

/// The largest number that divides them all, as a page does memory and a percent does a share.
fn common_factor(values: &[i64]) -> u64 {
    let mut factor = 0;
    for mut value in values.iter().map(|value| value.unsigned_abs()) {
        while factor != 0 {
            (value, factor) = (factor, value % factor);
        }
        factor = value;
        if factor == 1 {
            break;
        }
    }
    factor
}

fn pack_column(values: &[i64]) -> Result<Packed> {
    let first = values.first().copied().unwrap_or(0);
    if values.iter().all(|value| *value == first) {
        return Ok(Packed { form: Some(Form::Constant(first)) });
    }
    let delta = if moves_slowly(values) { DeltaSpec::TryConsecutive(1) } else { DeltaSpec::NoOp };
    let mode = match common_factor(values) {
        1 => ModeSpec::Classic,
        factor => ModeSpec::TryIntMult(factor),
    };
    let config = ChunkConfig::default()
        .with_compression_level(LEVEL)
        .with_delta_spec(delta)
        .with_mode_spec(mode);
    Ok(Packed { form: Some(Form::Pco(pco::standalone::simple_compress(values, &config)?)) })
}

/// It allocates only as much as both the frame and the column itself call for.
fn unpack_column(column: Option<&Packed>, rows: u32) -> Result<Vec<i64>> {
    ensure!(rows <= MOST_ROWS, "a frame has {rows} rows, which is more than any block holds");
    match column.and_then(|column| column.form.as_ref()).context("a column is missing")? {
        Form::Constant(value) => Ok(vec![*value; rows as usize]),
        Form::Pco(bytes) => {
            let stated = FileDecompressor::new(&bytes[..])?.0.n_hint();
            ensure!(stated == rows as usize, "a column has {stated} rows and not {rows}");
            let mut values = vec![0; stated];
            let read = pco::standalone::simple_decompress_into(bytes, &mut values)?;
            ensure!(
                read.finished && read.n_processed == stated,
                "a column does not have {rows} rows"
            );
            Ok(values)
        }
    }
}

pub fn pack(mut facts: Facts) -> Result<Block> {
    let frames = std::mem::take(&mut facts.frames);
    let pack_frame = |(position, frame): (usize, &Frame)| -> Result<PackedFrame> {
        let same_times =
            |other: &Frame| other.end_ms == frame.end_ms && other.interval_ms == frame.interval_ms;
        let times_of = frames[..position].iter().position(same_times).map(|other| other as u32);
        let intervals: Vec<i64> = frame.interval_ms.iter().copied().map(i64::from).collect();
        let own = |values: &[i64]| times_of.is_none().then(|| pack_column(values)).transpose();
        Ok(PackedFrame {
            device: frame.device,
            source: frame.source,
            rows: frame.end_ms.len() as u32,
            times_of,
            end_ms: own(&frame.end_ms)?,
            interval_ms: own(&intervals)?,
            metrics: frame.columns.iter().map(|column| column.metric).collect(),
            columns: frame.columns.iter().map(|c| pack_column(&c.values)).collect::<Result<_>>()?,
        })
    };
    Ok(Block {
        frames: frames.iter().enumerate().map(pack_frame).collect::<Result<_>>()?,
        facts: Some(facts),
    })
}

pub fn unpack(block: Block) -> Result<Facts> {
    let unpack_frame = |frame: &PackedFrame| -> Result<Frame> {
        let times = frame.times_of.map_or(Some(frame), |other| block.frames.get(other as usize));
        let times = times.context("a frame's times are missing")?;
        let column = |(metric, column): (&i32, &Packed)| {
            Ok(Column { metric: *metric, values: unpack_column(Some(column), frame.rows)? })
        };
        ensure!(frame.metrics.len() == frame.columns.len(), "a frame's metrics and columns differ");
        // First, since times vary: a wrong count of rows fails here, before any constant is repeated.
        let end_ms = unpack_column(times.end_ms.as_ref(), frame.rows)?;
        let intervals = unpack_column(times.interval_ms.as_ref(), frame.rows)?;
        Ok(Frame {
            device: frame.device,
            source: frame.source,
            end_ms,
            interval_ms: intervals.into_iter().map(u32::try_from).collect::<Result<_, _>>()?,
            columns: frame.metrics.iter().zip(&frame.columns).map(column).collect::<Result<_>>()?,
        })
    };
    let frames = block.frames.iter().map(unpack_frame).collect::<Result<_>>()?;
    Ok(Facts { frames, ..block.facts.unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use perstep_proto::v1::Metric;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    fn frame(metric: i32, rows: &[(i64, u32, i64)]) -> Frame {
        Frame {
            end_ms: rows.iter().map(|row| row.0).collect(),
            interval_ms: rows.iter().map(|row| row.1).collect(),
            columns: vec![Column { metric, values: rows.iter().map(|row| row.2).collect() }],
            ..Frame::default()
        }
    }

    /// Constant, extreme, steadily rising and arbitrary columns each take another way through pco.
    fn any_column(rows: usize) -> impl Strategy<Value = Vec<i64>> {
        let extreme = proptest::sample::select(vec![i64::MIN, i64::MIN + 1, -1, 0, i64::MAX]);
        let rising = move |(first, step): (i64, i64)| {
            (0..rows as i64).map(|row| first.wrapping_add(step.wrapping_mul(row))).collect()
        };
        prop_oneof![
            any::<i64>().prop_map(move |value| vec![value; rows]),
            vec(extreme, rows),
            any::<(i64, i64)>().prop_map(rising),
            vec((0..9i64).prop_map(|pages| pages << 21), rows),
            vec(any::<i64>(), rows),
        ]
    }

    /// Lengths lie on both sides of pco's batches of 256.
    fn any_frame() -> impl Strategy<Value = Frame> {
        prop_oneof![0..4usize, 254..259usize, 0..600usize].prop_flat_map(|rows| {
            let column =
                (0..40, any_column(rows)).prop_map(|(metric, values)| Column { metric, values });
            (any_column(rows), any_column(rows), vec(column, 0..4)).prop_map(
                |(end_ms, intervals, columns)| {
                    let interval_ms = intervals.into_iter().map(|ms| ms as u32).collect();
                    Frame { end_ms, interval_ms, columns, ..Frame::default() }
                },
            )
        })
    }

    #[test]
    fn a_count_of_rows_that_the_data_does_not_bear_out_is_an_error() {
        let frames = vec![frame(1, &[(1000, 1000, 7), (2000, 1000, 7)])];
        let block = pack(Facts { frames, ..Facts::default() }).unwrap();
        for rows in [0, 1, 3, MOST_ROWS, u32::MAX] {
            let mut block = block.clone();
            block.frames[0].rows = rows;
            assert!(unpack(block).unwrap_err().to_string().contains("rows"));
        }
    }

    proptest! {
        #[test]
        fn any_columns_come_back_unchanged_from_their_bytes(frames in vec(any_frame(), 0..3)) {
            let facts = Facts { frames, ..Facts::default() };
            let bytes = pack(facts.clone()).unwrap().encode_to_vec();
            prop_assert_eq!(unpack(Block::decode(&bytes[..]).unwrap()).unwrap(), facts);
        }

        /// Columns have no checksum of their own: blocks and backups have them.
        #[test]
        fn damaged_bytes_give_an_error_or_an_even_frame(
            frame in any_frame(),
            flips in vec(any::<(usize, u8)>(), 8),
        ) {
            let block = pack(Facts { frames: vec![frame], ..Facts::default() }).unwrap();
            let whole = block.encode_to_vec();
            for (at, bits) in flips {
                let (mut bytes, at) = (whole.clone(), at % whole.len());
                bytes[at] ^= bits;
                for bytes in [&bytes[..], &whole[..at]] {
                    let Ok(Ok(facts)) = Block::decode(bytes).map(unpack) else { continue };
                    for frame in facts.frames {
                        let lengths = frame.columns.iter().map(|column| column.values.len());
                        let mut lengths = lengths.chain([frame.interval_ms.len()]);
                        prop_assert!(lengths.all(|length| length == frame.end_ms.len()));
                    }
                }
            }
        }

        #[test]
        fn any_frames_come_back_unchanged(rows in vec(any::<(i64, u32, i64)>(), 0..40), metric in 0..40) {
            let facts = Facts { frames: vec![frame(metric, &rows), frame(1, &rows)], ..Facts::default() };
            prop_assert_eq!(unpack(pack(facts.clone()).unwrap()).unwrap(), facts);
        }
    }

    #[test]
    fn a_common_factor_and_a_slow_drift_cost_next_to_nothing() {
        let mut noise = fastrand::Rng::with_seed(1);
        let percent: Vec<i64> = (0..900).map(|_| noise.i64(0..64)).collect();
        let bytes = |value: &dyn Fn(usize) -> i64| {
            pack_column(&Vec::from_iter((0..900).map(value))).unwrap().encoded_len()
        };
        let plain = bytes(&|row| percent[row]);
        assert!(bytes(&|row| percent[row] * 100) < plain + 50);
        assert!(bytes(&|row| percent[..=row].iter().sum()) < plain + 50);
    }

    #[test]
    fn noisy_power_readings_take_about_a_byte_each() {
        let mut noise = fastrand::Rng::with_seed(1);
        let rows: Vec<_> = (0..900).map(|n| (n * 1000, 1000, noise.i64(500..564))).collect();
        let facts = Facts { frames: vec![frame(Metric::Power as i32, &rows)], ..Facts::default() };
        assert!(pack(facts).unwrap().encoded_len() < 900);
    }
}
