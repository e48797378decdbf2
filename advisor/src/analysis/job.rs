//! The figures of one job.

use perstep_proto::v1::{Basis, Holder, Job, Launcher, Metric};

use super::books::{Books, JobBook};
use super::figure::{self, exact};
use super::jobs::Jobs;
use super::unknowns::{blame_history, unknowns};
use super::utilization::real_utilization;
use super::{loader, ranks, rhythm, serving, steps};
use crate::parallel;
use crate::period::timestamp;
use crate::records::JobRecord;

/// A job with everything that advice needs to know of it.
pub struct Run<'a> {
    pub job: Job,
    pub book: &'a JobBook,
    pub record: &'a JobRecord,
}

/// The jobs in the books with their ids, the costliest first. Those without a price follow, by
/// device time.
pub fn by_cost<'a>(books: &'a Books<'_>) -> impl Iterator<Item = (&'a str, &'a JobBook)> {
    let size = |book: &JobBook| (book.account.usd().unwrap_or(0.0), book.account.tally.seconds());
    let sized = books.jobs.iter().map(|(id, book)| (size(book), (id.as_str(), &**book)));
    let mut jobs = Vec::from_iter(sized);
    jobs.sort_by(|(a, _), (b, _)| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
    jobs.into_iter().map(|(_, job)| job)
}

/// Those of them that have a record.
pub fn costliest<'a>(books: &'a Books<'_>, records: &'a Jobs) -> Vec<(&'a JobBook, &'a JobRecord)> {
    by_cost(books).filter_map(|(id, book)| Some((book, records.get(id)?))).collect()
}

/// In the order of [`costliest`].
pub fn runs<'a>(books: &'a Books<'_>, records: &'a Jobs) -> Vec<Run<'a>> {
    runs_by(books, records, describe)
}

/// The same without `Job::ranks`, which would be a third of their memory.
pub fn brief_runs<'a>(books: &'a Books<'_>, records: &'a Jobs) -> Vec<Run<'a>> {
    runs_by(books, records, brief)
}

/// The same without `Job::unknowns` either, for runs that are only advised on and added up.
pub fn bare_runs<'a>(books: &'a Books<'_>, records: &'a Jobs) -> Vec<Run<'a>> {
    runs_by(books, records, bare)
}

fn runs_by<'a>(
    books: &'a Books<'_>,
    records: &'a Jobs,
    job: fn(&JobBook, &JobRecord) -> Job,
) -> Vec<Run<'a>> {
    let jobs = costliest(books, records);
    parallel::map(&jobs, |&(book, record)| Run { job: job(book, record), book, record })
}

pub fn describe(book: &JobBook, record: &JobRecord) -> Job {
    Job { ranks: ranks::ranks(book), ..brief(book, record) }
}

/// All but its ranks.
pub fn brief(book: &JobBook, record: &JobRecord) -> Job {
    let mut job = bare(book, record);
    job.unknowns = unknowns(&job, book, record.holder.as_ref().unwrap_or(&Holder::default()));
    if record.imported && job.launcher() != Launcher::Recording {
        job.unknowns.iter_mut().for_each(blame_history);
    }
    job
}

fn bare(book: &JobBook, record: &JobRecord) -> Job {
    let nobody = Holder::default();
    let holder = record.holder.as_ref().unwrap_or(&nobody);
    let (tally, steps) = (&book.account.tally, &book.steps);
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let read =
        |metric: Metric| Some(exact(tally.mean(metric)?, Basis::Measured, "device readings"));
    let logged = |value: f64| exact(value, Basis::Measured, "the job's log");
    let dated = holder.launcher() != Launcher::Recording || holder.started_ms.is_some();

    let mut job = Job {
        id: record.id.clone(),
        name: known(&holder.name),
        user: known(&holder.user),
        framework: known(&holder.framework),
        workload: record.workload(),
        accelerator: known(&book.models.join(" + ")),
        device_count: (book.devices > 0).then_some(book.devices),
        nodes: record.nodes.values().filter_map(|name| known(name)).collect(),
        first_seen: dated.then(|| timestamp(record.first_ms)),
        last_seen: dated.then(|| timestamp(record.last_ms)),
        steady_seconds: steady_seconds(book),
        duty: read(Metric::Duty),
        real_utilization: real_utilization(book),
        sm_activity: read(Metric::SmActive),
        memory_bandwidth: read(Metric::DramActive),
        fp32_activity: read(Metric::Fp32Active),
        fp64_activity: read(Metric::Fp64Active),
        data_stall: loader::data_stall(book),
        launcher: holder.launcher,
        launcher_id: known(&holder.launcher_id),
        account: known(&holder.account),
        aliases: record.members.clone(),
        tokens_per_iteration: steps::per_step(steps.tokens),
        samples_per_iteration: steps::per_step(steps.samples),
        loss_not_finite: steps.losses_not_finite > 0,
        serves: holder.serves,
        step_seconds: steps.mean().map(|mean| match steps.self_timed() {
            true => logged(mean),
            false => exact(mean, Basis::Inferred, "when the job's lines appeared"),
        }),
        step_seconds_median: steps.median().map(logged),
        step_variation: steps.variation().map(logged),
        iterations: steps.mean().map(|_| steps.steps),
        cost_usd: book.account.cost(),
        peak_memory_bytes: record.peak_memory_bytes.map(|bytes| bytes as f64),
        ledger: book.account.ledger(),
        simulated: record.simulated,
        ..Job::default()
    };
    job.step_seconds = job.step_seconds.or_else(|| rhythm::step_seconds(tally, book.devices));
    job.nodes.sort_unstable();
    add_diagnosis(&mut job, book);
    add_costs(&mut job, book, holder);
    serving::add_figures(&mut job, book, holder.expected_devices.unwrap_or(0).max(book.devices));
    job
}

fn steady_seconds(book: &JobBook) -> f64 {
    let tally = &book.account.tally;
    let devices = book.training_devices();
    let on_devices = tally.steady_seconds / tally.device_share() / f64::from(devices.max(1));
    on_devices.max(book.steps.seconds())
}

fn add_diagnosis(job: &mut Job, book: &JobBook) {
    let (tally, stall) =
        (&book.account.tally, job.data_stall.as_ref().and_then(|stall| stall.value));
    job.loader_headroom = loader::headroom(tally, stall).filter(|_| !job.serves);
    let stalled = stall.filter(|stall| *stall >= loader::STALLED);
    if let Some(diagnosis) = stalled.and_then(|stall| loader::diagnose(tally, stall)) {
        job.set_stall_kind(diagnosis.kind);
        (job.stall_evidence, job.stall_remedy) = (Some(diagnosis.evidence), Some(diagnosis.remedy));
    }
    job.straggler = ranks::straggler(book);
}

fn add_costs(job: &mut Job, book: &JobBook, holder: &Holder) {
    let tally = &book.account.tally;
    let held = f64::from(book.devices) * tally.device_share();
    job.hourly_usd = book.account.cost_of(held * 3600.0);
    let Some(step) = job.step_seconds.clone() else { return };

    // An iteration takes all of the job's devices, even where only one node's are in view.
    let whole = holder.expected_devices.unwrap_or(0).max(book.devices);
    let paid = f64::from(whole) * tally.device_share();
    let training = f64::from(whole - (book.devices - book.training_devices()));
    if tally.steady_metered_seconds > 0.0 {
        let watts =
            tally.steady_joules / tally.steady_metered_seconds * training * tally.device_share();
        let power = exact(watts, Basis::Measured, "");
        job.joules_per_iteration = Some(figure::product(&power, &step, "device power × step time"));
    }
    let Some(mut per_second) = book.account.cost_of(paid) else { return };
    if whole > book.devices {
        per_second.set_basis(per_second.basis().max(Basis::Inferred));
        per_second.source += &format!(", for all {whole} devices that its launcher names");
    }
    let source = per_second.source.clone();
    let cost = figure::product(&per_second, &step, &source);
    job.cost_per_iteration_without_stall_usd =
        job.data_stall.as_ref().map(|stall| figure::product(&cost, &figure::rest(stall), &source));
    let logical = f64::from(book.accelerator().map_or(1, |model| model.logical_devices()));
    let by_device = book.steps.device_tokens_per_step().map(|tokens| tokens * training * logical);
    job.tokens_per_iteration =
        job.tokens_per_iteration.filter(|tokens| *tokens > 0.0).or(by_device);
    job.cost_per_million_tokens_usd =
        job.tokens_per_iteration.map(|tokens| figure::scaled(&cost, 1e6 / tokens));
    job.cost_per_iteration_usd = Some(cost);
}
