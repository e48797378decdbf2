//! Real advisors that share a store in ClickHouse. `tests/clickhouse.sh` runs these.
//!
//! Those under `own` start servers that they may kill. The rest use those that the environment names.

mod answers;
mod examples;
mod fleet;
mod load;
mod own;
mod parity;
mod reads;
mod servers;
mod sharing;

use crate::rig::now_ms;

fn is_long() -> bool {
    std::env::var_os("PERSTEP_TEST_CLICKHOUSE_LONG").is_some()
}
