//! The baseline of a comparison: all that is known of the work, from a job or from the request.

use perstep_config::catalog::{Accelerator, Family};
use perstep_config::prices::{PriceBook, Provider};
use perstep_proto::v1::{Basis, CompareRequest, Figure, WorkFacts};

use super::cost::{Cost, Market};
use super::input::{Side, check_facts};
use crate::advice::fit::{self, Fit, Footprint};
use crate::advice::predict::{Load, Setup};
use crate::advice::workload::Workload;
use crate::analysis::figure;
use crate::words::{GIB, count, gib};

/// Training with Adam keeps a weight, a gradient and two moments for each parameter. That comes to
/// this many bytes in mixed precision and in FP32 alike.
const STATE_BYTES: f64 = 16.0;

pub struct Work<'a> {
    pub here: Side,
    pub cost: Option<Cost>,
    /// Seconds for an iteration, with the stall.
    pub step: Option<Figure>,
    pub load: Load,
    pub facts: WorkFacts,
    pub market: Market<'a>,
    /// Absent when the baseline is in the request.
    pub workload: Option<&'a Workload<'a>>,
}

/// The time of an iteration that the user measured, with its stall.
pub fn typed_step(side: &Side) -> Option<Figure> {
    let rate = side.rate? * (1.0 - side.stall.unwrap_or(0.0));
    Some(figure::exact(3600.0 / rate, Basis::Measured, "your rate"))
}

pub fn provider_named(name: &str) -> Result<Provider, String> {
    let known = Provider::ALL.map(|provider| provider.to_string()).join(", ");
    let provider = name.to_ascii_lowercase().parse();
    provider.map_err(|_| format!("unknown provider {name:?}; give one of {known}"))
}

fn provider(request: &CompareRequest) -> Result<Option<Provider>, String> {
    request.provider.as_deref().map(provider_named).transpose()
}

/// The load with what the user says of it.
fn stated(load: Load, facts: &WorkFacts) -> Result<Load, String> {
    check_facts(facts)?;
    let precision = facts.precision.as_deref().map(str::parse).transpose()?;
    let tensor = facts.mfu.map(|mfu| (mfu / load.busy).min(1.0));
    Ok(Load { precision: precision.or(load.precision), tensor: tensor.or(load.tensor), ..load })
}

impl<'a> Work<'a> {
    pub fn typed(
        here: Side,
        request: &CompareRequest,
        prices: &'a PriceBook,
        now_ms: i64,
    ) -> Result<Self, String> {
        let facts = request.facts.clone().unwrap_or_default();
        let providers = Vec::from_iter(provider(request)?);
        let market = Market { prices, providers, labels: Default::default(), now_ms };
        let stall = here.stall.unwrap_or(0.0);
        Ok(Self {
            here,
            cost: market.cost(&here, None),
            step: typed_step(&here),
            load: stated(Load { busy: 1.0 - stall, stall, ..Load::UNPROFILED }, &facts)?,
            facts,
            market,
            workload: None,
        })
    }

    pub fn of_job(
        workload: &'a Workload<'a>,
        request: &CompareRequest,
        now_ms: i64,
    ) -> Result<Self, String> {
        let (run, job) = (workload.judged, &workload.judged.job);
        let setup = Setup::of(run).ok_or_else(|| {
            let ran_on = job.accelerator.as_deref().unwrap_or("an unknown accelerator");
            format!("job {} ran on {ran_on}, which is not one model of the catalog", job.id)
        })?;
        let mut facts = request.facts.clone().unwrap_or_default();
        facts.framework = facts.framework.or(job.framework.clone());
        facts.tokens_per_iteration =
            facts.tokens_per_iteration.or(job.tokens_per_iteration.filter(|tokens| *tokens > 0.0));
        let prices = workload.books.prices;
        let present = prices.provider_of(run.book.provider, setup.model);
        let providers = match (provider(request)?, &workload.policy.providers) {
            (None, Some(allowed)) => allowed.clone(),
            (asked, _) => Vec::from_iter(asked.or(present)),
        };
        let load = stated(Load::of(run), &facts)?;
        Ok(Self {
            here: Side { stall: Some(load.stall), ..Side::of(setup) },
            cost: Cost::of_run(run, setup),
            step: job.step_seconds.clone().filter(|step| step.low > 0.0),
            load,
            facts,
            market: Market { prices, providers, labels: (*run.book.labels).clone(), now_ms },
            workload: Some(workload),
        })
    }

    /// Whether the configuration lets a ranking hold this model.
    pub fn may_propose(&self, model: &Accelerator) -> bool {
        let sold = !self.needs_google(model);
        self.workload.is_none_or(|workload| workload.policy.allows(model) && sold)
    }

    /// Whether this is a TPU, and the providers that may be used do not include its only one.
    pub fn needs_google(&self, model: &Accelerator) -> bool {
        let providers = &self.market.providers;
        model.family == Family::Tpu && !providers.is_empty() && !providers.contains(&Provider::Gcp)
    }

    /// Whether a job would keep some of its present devices, at their present price.
    pub fn shrinks(&self, to: &Side) -> bool {
        let (here, priced) = (self.here.setup, to.price.is_some() || to.owned.is_some());
        self.workload.is_some()
            && !priced
            && to.setup.model == here.model
            && to.setup.count < here.count
    }

    pub fn cost_on(&self, to: &Side) -> Option<Cost> {
        match self.cost.as_ref().filter(|_| self.shrinks(to)) {
            Some(now) => {
                Some(now.part(f64::from(to.setup.count) / f64::from(self.here.setup.count)))
            }
            None => self.market.cost(to, self.cost.as_ref()),
        }
    }

    fn footprint(&self) -> Footprint {
        let here = self.here.setup;
        match (self.workload, self.facts.peak_memory_bytes) {
            (Some(workload), Some(bytes)) => Footprint::of(workload).with_stated(here, bytes),
            (Some(workload), None) => Footprint::of(workload),
            (None, stated) => Footprint::stated(here.model, here.count, stated),
        }
    }

    /// Says so if a peak that was measured outweighs the one in the request.
    pub fn overruled_memory(&self) -> Option<String> {
        let stated = self.facts.peak_memory_bytes?;
        let seen = self.footprint().need(u32::MAX).ok().filter(|seen| *seen > stated)?;
        Some(format!(
            "Its measured peak of {} counts in place of your {}: a framework's own figure leaves \
             out the CUDA context, NCCL and its cache.",
            gib(seen),
            gib(stated)
        ))
    }

    pub fn fit(&self, to: Setup) -> Fit {
        let (here, stated) = (self.here.setup, self.facts.peak_memory_bytes);
        let memory = |setup: Setup| setup.model.memory_gib * GIB * f64::from(setup.count);
        if let Some(state) = self.facts.parameters.map(|parameters| parameters * STATE_BYTES)
            // A baseline that could not hold that state freezes or offloads some, and is full.
            && state.min(memory(here)) > memory(to)
        {
            return Fit::TooSmall(format!(
                "training its parameters takes {}, and {} would have {}",
                gib(state),
                count(to.count, "device"),
                gib(memory(to))
            ));
        }
        if let Some(bytes) = stated.filter(|bytes| *bytes > to.model.memory_gib * GIB) {
            let has = to.model.memory_gib;
            return Fit::TooSmall(format!(
                "it needs {} on a device that has {has} GiB",
                gib(bytes)
            ));
        }
        fit::fit(&self.footprint(), to.model, to.count)
    }

    /// The share of their rated power that the baseline's devices were seen to draw.
    pub fn power_share(&self) -> Option<f64> {
        let (job, here) = (&self.workload?.judged.job, self.here.setup);
        let watts = job.joules_per_iteration.as_ref()?.value? / self.step.as_ref()?.value?;
        Some((watts / (here.model.tdp_w? * f64::from(here.count))).min(1.0))
    }
}
