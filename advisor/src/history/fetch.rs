//! Fetches every series that an import uses, in queries as large as the server allows.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::thread;

use anyhow::{Result, anyhow};
use perstep_agent::prometheus::{Field, Quantity, Subject};

use super::server::{Failure, Labels, Points, Server};
use crate::period::{Period, SECOND, floor};

/// Prometheus runs 20 queries at once by default, and its other users need most of those.
const AT_ONCE: usize = 4;
/// A server that refuses this little is limiting series, and not samples.
const SHORTEST_QUERY: i64 = 30 * SECOND;
/// What dcgm-exporter's container is usually called.
const EXPORTER_CONTAINERS: [&str; 3] = ["exporter", "dcgm-exporter", "nvidia-dcgm-exporter"];

pub struct Series {
    pub field: Field,
    pub subject: Subject,
    pub cluster: Option<String>,
    /// The address that was scraped.
    pub target: Option<String>,
    /// As the server has them, blanks included.
    pub points: Points,
}

impl Series {
    /// Absent if the labels name no device.
    pub fn new(field: Field, labels: &Labels, mut points: Points) -> Option<Self> {
        let any = |name: &str| labels.get(name).map(String::as_str);
        // Whatever the exporter's pod is called, its container gives it away.
        let own = any("container").is_some_and(|it| EXPORTER_CONTAINERS.contains(&it));
        let label = |name: &str| any(name).filter(|_| !(own && name == "pod"));
        points.sort_by_key(|point| point.0);
        points.dedup_by_key(|point| point.0);
        Some(Self {
            field,
            subject: Subject::of(field.exporter, label)?,
            cluster: label("cluster").map(String::from),
            target: label("instance").map(String::from),
            points,
        })
    }

    /// The points after the start of `time`, up to and including its end.
    pub fn within(&self, time: Period) -> &[(i64, f64)] {
        let after = |ms| self.points.partition_point(|point| point.0 <= ms);
        &self.points[after(time.from)..after(time.to)]
    }
}

pub struct Fetcher {
    server: Server,
    /// Half of the shortest period that the server has refused.
    longest_ms: AtomicI64,
}

impl Fetcher {
    pub fn new(server: Server) -> Self {
        Self { server, longest_ms: AtomicI64::new(i64::MAX) }
    }

    /// The series of a period of whole seconds, or none once they pass `most` samples.
    pub fn fetch(&self, time: Period, most: usize) -> Result<Option<Vec<Series>>> {
        let (next, samples) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let failed = AtomicBool::new(false);
        let work = || {
            let mut found = Vec::new();
            while let Some(field) = Field::ALL.get(next.fetch_add(1, Relaxed))
                && !failed.load(Relaxed)
                && samples.load(Relaxed) <= most
            {
                // At this spacing the counter of energy adds little to the power.
                if field.quantity != Quantity::EnergyTotal {
                    let series =
                        self.of(*field, time).inspect_err(|_| failed.store(true, Relaxed))?;
                    samples.fetch_add(series.iter().map(|one| one.points.len()).sum(), Relaxed);
                    found.extend(series);
                }
            }
            Ok(found)
        };
        let parts: Vec<Result<Vec<Series>>> = thread::scope(|scope| {
            let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
            let outcomes = workers.into_iter().map(|worker| worker.join());
            outcomes.map(|part| part.unwrap_or_else(|_| Err(anyhow!("a query failed")))).collect()
        });
        let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
        let mut series: Vec<Series> = parts.into_iter().flatten().collect();
        series.sort_by_key(|one| one.field.name);
        Ok((samples.into_inner() <= most).then_some(series))
    }

    fn of(&self, field: Field, time: Period) -> Result<Vec<Series>> {
        let (mut all, mut from) = (BTreeMap::<Labels, Points>::new(), time.from);
        while from < time.to {
            let part = Period::new(from, from + self.longest_ms.load(Relaxed).min(time.to - from));
            match self.server.samples(field.name, part) {
                Ok(series) => {
                    series.into_iter().for_each(|(labels, more)| {
                        all.entry(labels).or_default().extend(more);
                    });
                    from = part.to;
                }
                Err(Failure::TooMuch(_)) if part.ms() > SHORTEST_QUERY => {
                    self.longest_ms.fetch_min(floor(part.ms() / 2, SECOND), Relaxed);
                }
                Err(Failure::TooMuch(error)) => {
                    return Err(anyhow!(
                        "{error}, even for a query of {} s; import a part of the fleet at a time \
                         with --selector",
                        part.ms() / SECOND
                    ));
                }
                Err(Failure::Passing(error) | Failure::Final(error)) => return Err(error),
            }
        }
        Ok(all
            .into_iter()
            .filter_map(|(labels, points)| Series::new(field, &labels, points))
            .collect())
    }
}
