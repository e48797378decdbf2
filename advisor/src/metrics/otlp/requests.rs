//! Turns a sheet into OTLP requests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{Metric, NumberDataPoint};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{InstrumentKind, ManualReader, Pipeline, Temporality};

use crate::metrics::sheet::Sheet;

/// Even with every label at its longest, this many stay under the 4 MiB that gRPC servers take.
const POINTS_PER_REQUEST: usize = 2_000;

/// The provider takes its reader, and this keeps a hold on it.
#[derive(Clone, Debug, Default)]
struct Shared(Arc<ManualReader>);

impl MetricReader for Shared {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, into: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(into)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}

fn points(metric: &mut Metric) -> Option<&mut Vec<NumberDataPoint>> {
    match metric.data.as_mut()? {
        Data::Gauge(gauge) => Some(&mut gauge.data_points),
        Data::Sum(sum) => Some(&mut sum.data_points),
        _ => None,
    }
}

/// Totals count from `started_ms`. With the provider's own start each push would look like a reset.
pub fn of(sheet: Sheet, started_ms: i64) -> Result<Vec<ExportMetricsServiceRequest>> {
    let (reader, mut collected) = (Shared::default(), ResourceMetrics::default());
    let _provider = sheet.record(reader.clone());
    reader.collect(&mut collected)?;
    let mut envelope = ExportMetricsServiceRequest::from(&collected);

    let (mut loads, mut room): (Vec<Vec<Metric>>, usize) = (Vec::new(), 0);
    for mut metric in metrics(&mut envelope).map(std::mem::take).unwrap_or_default() {
        let mut rest = points(&mut metric).map(std::mem::take).unwrap_or_default();
        rest.iter_mut()
            .for_each(|point| point.start_time_unix_nano = started_ms as u64 * 1_000_000);
        while !rest.is_empty() {
            if room == 0 {
                loads.push(Vec::new());
                room = POINTS_PER_REQUEST;
            }
            let (mut part, taken) = (metric.clone(), room.min(rest.len()));
            if let Some((points, load)) = points(&mut part).zip(loads.last_mut()) {
                *points = rest.split_off(rest.len() - taken);
                load.push(part);
            }
            room -= taken;
        }
    }
    let request = |load| {
        let mut request = envelope.clone();
        *metrics(&mut request)? = load;
        Some(request)
    };
    Ok(loads.into_iter().filter_map(request).collect())
}

/// Keeps apart the series of advisors that share a store, unless the environment has done so.
pub fn name_instance(requests: &mut [ExportMetricsServiceRequest], name: &str) {
    const KEY: &str = "service.instance.id";
    let all = requests.iter_mut().flat_map(|request| &mut request.resource_metrics);
    for resource in all.flat_map(|one| &mut one.resource) {
        if resource.attributes.iter().all(|known| known.key != KEY) {
            let value = Some(AnyValue { value: Some(any_value::Value::StringValue(name.into())) });
            resource.attributes.push(KeyValue { key: KEY.into(), value, ..KeyValue::default() });
        }
    }
}

/// There is one resource with one scope.
fn metrics(request: &mut ExportMetricsServiceRequest) -> Option<&mut Vec<Metric>> {
    Some(&mut request.resource_metrics.first_mut()?.scope_metrics.first_mut()?.metrics)
}
