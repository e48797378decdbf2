//! All that an advisor says about a period, as JSON, and where two advisors differ.

use std::collections::BTreeSet;

use perstep_proto::v1::query_service_client::QueryServiceClient;
use perstep_proto::v1::*;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::{Map, Value};

use crate::period::{self, timestamp};
use crate::rig::{Advisor, items};
use crate::sender::RUNTIME;

/// The one field that tells when a question was asked.
const TIME_OF_ASKING: &str = "create_time";
/// Sums of the same numbers in another order differ in their last digits.
const ROUNDING: f64 = 1e-9;

fn to_json(pool: &DescriptorPool, call: &str, message: &impl Message) -> Value {
    let kind = pool.get_message_by_name(&format!("perstep.v1.{call}Response")).unwrap();
    let message = DynamicMessage::decode(kind, &message.encode_to_vec()[..]).unwrap();
    let options = SerializeOptions::new().use_proto_field_name(true);
    message.serialize_with_options(serde_json::value::Serializer, &options).unwrap()
}

/// By call. The series are those of `dense` alone.
pub fn of(advisor: &Advisor, time: period::Period, dense: period::Period) -> Value {
    let as_asked = |time: period::Period| {
        Some(Period { start_time: Some(timestamp(time.from)), end_time: Some(timestamp(time.to)) })
    };
    let (period, pool) = (as_asked(time), DescriptorPool::decode(DESCRIPTORS).unwrap());
    let connecting = QueryServiceClient::connect(format!("http://{}", advisor.address));
    let mut client = RUNTIME.block_on(connecting).unwrap().max_decoding_message_size(usize::MAX);
    macro_rules! ask {
        ($call:literal, $method:ident, $request:ident { $($fields:tt)* }) => {{
            #[allow(clippy::needless_update, reason = "some requests have no other fields")]
            let request = $request { $($fields)*, ..$request::default() };
            let answer = RUNTIME.block_on(client.$method(request)).expect($call).into_inner();
            let json = to_json(&pool, $call, &answer);
            assert!(json.get("next_page_token").is_none(), "{} has more pages", $call);
            json
        }};
    }
    let mut all = Map::new();
    let mut keep = |name: &str, answer| all.insert(name.into(), answer);
    keep("report", ask!("GetReport", get_report, GetReportRequest { period }));
    keep("nodes", ask!("ListNodes", list_nodes, ListNodesRequest { period }));
    keep("plan", ask!("GetPlan", get_plan, GetPlanRequest { period }));
    keep(
        "advice",
        ask!("ListRecommendations", list_recommendations, ListRecommendationsRequest { period }),
    );
    for by in [Grouping::User, Grouping::Accelerator] {
        keep(
            by.as_str_name(),
            ask!("GetFleet", get_fleet, GetFleetRequest { period, by: by.into() }),
        );
    }
    let jobs = ask!("ListJobs", list_jobs, ListJobsRequest { period });
    for id in items(&jobs["jobs"]).iter().map(|job| job["id"].as_str().unwrap()) {
        keep(id, ask!("GetJob", get_job, GetJobRequest { id: id.into(), period }));
    }
    keep("jobs", jobs);
    for (name, metric, time) in [("means", "duty", time), ("samples", "power", dense)] {
        let (metric, period) = (metric.to_owned(), as_asked(time));
        keep(
            name,
            ask!("ListSeries", list_series, ListSeriesRequest { metric, period, page_size: 1000 }),
        );
    }
    Value::Object(all)
}

/// Each path at which they differ, with both values.
pub fn differences(path: &str, one: &Value, other: &Value) -> Vec<String> {
    let is_close = |a: f64, b: f64| (a - b).abs() <= ROUNDING * a.abs().max(1.0);
    match (one, other) {
        (Value::Object(a), Value::Object(b)) => BTreeSet::from_iter(a.keys().chain(b.keys()))
            .into_iter()
            .filter(|key| *key != TIME_OF_ASKING)
            .flat_map(|key| differences(&format!("{path}/{key}"), &one[key], &other[key]))
            .collect(),
        (Value::Array(a), Value::Array(b)) => (0..a.len().max(b.len()))
            .flat_map(|at| differences(&format!("{path}/{at}"), &one[at], &other[at]))
            .collect(),
        _ if one == other => Vec::new(),
        _ if one.as_f64().zip(other.as_f64()).is_some_and(|(a, b)| is_close(a, b)) => Vec::new(),
        _ => vec![format!("{path}: {:.200} and {:.200}", one.to_string(), other.to_string())],
    }
}

#[track_caller]
pub fn assert_same(what: &str, one: &Value, other: &Value) {
    let all = differences("", one, other);
    assert!(
        all.is_empty(),
        "{what}: {} differences\n{}",
        all.len(),
        all[..all.len().min(30)].join("\n")
    );
}
