//! TensorBoard's event files: the scalars of each training step, gathered into a report.

mod record;

use prost::Message;

use super::dialect::Report;
use super::prefix::Stamp;
use record::Records;
#[cfg(test)]
pub use record::checksum;
pub use record::is_event_file;

/// The name of a framework that its tags do not give away.
pub(super) const FRAMEWORK: &str = "tensorboard";
/// A step's scalars are written together; this allows for one more poll of the file.
const SCALAR_WAIT_MS: i64 = 500;
/// TensorFlow's `DataType`.
const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

impl Value {
    fn scalar(&self) -> Option<f64> {
        let Some(tensor) = &self.tensor else { return self.simple_value.map(f64::from) };
        let content = &tensor.content[..];
        match (tensor.dtype, &tensor.floats[..], &tensor.doubles[..]) {
            (FLOAT, [value], _) => Some(f64::from(*value)),
            (DOUBLE, _, [value]) => Some(*value),
            (FLOAT, ..) => Some(f32::from_le_bytes(content.try_into().ok()?).into()),
            (DOUBLE, ..) => Some(f64::from_le_bytes(content.try_into().ok()?)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Tag {
    /// With the framework that writes it.
    Seconds(&'static str),
    WaitSeconds,
    WaitPercent,
    DeviceTflops,
    DeviceTokenRate,
    Samples,
    Loss,
    Evaluation,
}

fn classify(tag: &str) -> Option<Tag> {
    // Megatron-DeepSpeed files each tag under a folder of the same name.
    let tag = tag.split_once('/').filter(|(folder, name)| folder == name).map_or(tag, |(a, _)| a);
    Some(match tag {
        "time_metrics/end_to_end(s)" => Tag::Seconds("torchtitan"),
        "iteration-time" => Tag::Seconds("megatron"),
        "perf/step_time_seconds" => Tag::Seconds("maxtext"),
        "train_step_timing in s" | "train_step_timing" => Tag::Seconds("nemo"),
        "time_metrics/data_loading(s)" | "batch-generator-time" => Tag::WaitSeconds,
        "time_metrics/data_loading(%)" => Tag::WaitPercent,
        "tflops" | "perf/per_device_tflops_per_sec" | "TFLOPS_per_GPU" => Tag::DeviceTflops,
        "throughput(tps)" | "tps" | "wps" | "perf/per_device_tokens_per_sec" => {
            Tag::DeviceTokenRate
        }
        "batch-size" | "global_batch_size" => Tag::Samples,
        _ => return classify_loss(&tag.to_ascii_lowercase()),
    })
}

fn classify_loss(tag: &str) -> Option<Tag> {
    let has = |starts: &[&str]| {
        let mut words = tag.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| starts.iter().any(|start| word.starts_with(start)))
    };
    // These are plotted against samples, tokens or epochs, or are no loss.
    if has(&["vs", "samples", "epoch", "scale", "weight"]) {
        return None;
    }
    if has(&["val", "eval", "test", "dev"]) && !has(&["value", "device"]) {
        return Some(Tag::Evaluation);
    }
    tag.contains("loss").then_some(Tag::Loss)
}

/// The scalars of one step.
#[derive(Default)]
struct Group {
    report: Report,
    wait_percent: Option<f64>,
    evaluated: bool,
    arrival_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct Events {
    records: Records,
    scalars: Scalars,
}

#[derive(Default)]
struct Scalars {
    group: Option<Group>,
    /// The first training loss in the file. Others may be logged on another scale of steps.
    loss_tag: Option<String>,
    /// The file states step times, so a step without one adds nothing.
    timed: bool,
    latest: u64,
    ready: Vec<Report>,
}

impl Events {
    pub fn feed(&mut self, bytes: &[u8], arrival_ms: Option<i64>) -> Vec<Report> {
        let scalars = &mut self.scalars;
        self.records.feed(bytes, &mut |payload| {
            let Ok(event) = Event::decode(payload) else { return };
            for value in event.summary.iter().flat_map(|summary| &summary.values) {
                scalars.note(&event, value, arrival_ms);
            }
        });
        let since_ms = scalars.group.as_ref().and_then(|group| group.arrival_ms);
        if since_ms.zip(arrival_ms).is_some_and(|(since, now)| now - since >= SCALAR_WAIT_MS) {
            scalars.end_group();
        }
        std::mem::take(&mut scalars.ready)
    }

    pub fn finish(&mut self) -> Vec<Report> {
        self.scalars.end_group();
        std::mem::take(&mut self.scalars.ready)
    }
}

impl Scalars {
    fn note(&mut self, event: &Event, value: &Value, arrival_ms: Option<i64>) -> Option<()> {
        let (tag, scalar) = (classify(&value.tag)?, Some(value.scalar()?));
        let number = u64::try_from(event.step).ok()?;
        let other_step = self.group.as_ref().is_some_and(|group| group.report.number != number);
        match tag {
            Tag::Loss if *self.loss_tag.get_or_insert_with(|| value.tag.clone()) != value.tag => {
                return None;
            }
            Tag::Evaluation if other_step => return None,
            _ if other_step => self.end_group(),
            _ => {}
        }
        let group = self.group.get_or_insert_default();
        let report = &mut group.report;
        (report.number, group.arrival_ms) = (number, arrival_ms);
        match tag {
            Tag::Seconds(framework) => {
                (report.step_seconds, report.framework) = (scalar, Some(framework));
                report.smoothed = framework == "nemo";
            }
            Tag::WaitSeconds => report.data_wait_seconds = scalar,
            Tag::WaitPercent => group.wait_percent = scalar,
            Tag::DeviceTflops => report.device_tflops = scalar,
            Tag::DeviceTokenRate => report.device_tokens_per_second = scalar,
            Tag::Samples => report.samples = scalar,
            Tag::Loss => report.loss = scalar,
            Tag::Evaluation => group.evaluated = true,
        }
        if matches!(tag, Tag::Seconds(_) | Tag::Loss) {
            report.stamp = report.stamp.or(Stamp::unix(event.wall_time));
        }
        Some(())
    }

    fn end_group(&mut self) {
        let Some(Group { mut report, wait_percent, evaluated, .. }) = self.group.take() else {
            return;
        };
        self.timed |= report.step_seconds.is_some();
        if report.step_seconds.is_none() {
            if self.timed || report.loss.is_none() {
                return;
            }
            // Megatron's timer is a step's mean only where the step time is written too.
            report.data_wait_seconds = None;
            // A loop that evaluates at every number is numbering its epochs.
            let latest = std::mem::replace(&mut self.latest, report.number);
            if evaluated && report.number <= latest.saturating_add(1) {
                return;
            }
        }
        // torchtitan's seconds are for one batch, of which a step may take several.
        let share = wait_percent.zip(report.step_seconds).map(|(part, all)| part / 100.0 * all);
        report.data_wait_seconds = share.or(report.data_wait_seconds);
        self.ready.push(report);
    }
}
