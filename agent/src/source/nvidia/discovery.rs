//! Finds the library, the driver and its GPUs, and goes on looking.

use std::sync::Arc;

use super::Round;
use super::call::{Call, ONCE, Question, Status};
use super::failure::{Failure, Outcome, or_else};
use super::gpu::{Gpu, Identity, pci_address};
use super::lane::{Lane, Working, discard};
use super::library::Library;
use crate::source::{Observation, Options};

/// The reading that a problem names when it concerns the whole source.
pub const ALL_GPUS: &str = "NVIDIA GPUs";
/// How soon a new driver or GPU is noticed. A failed look loads and unloads the whole library.
const LOOK_EVERY_MS: i64 = 5000;
/// No machine has nearly so many; a larger count is a corrupt answer.
const MAX_GPUS: u32 = 256;

/// This machine, with or without a driver.
pub struct Node {
    options: Options,
    lane: Lane,
    open: Call<Arc<Library>>,
    driver: Option<Driver>,
    /// Why the library was given up, until it serves again.
    closed: Option<Failure>,
}

impl Node {
    pub fn new(options: Options) -> Self {
        let open = Call::new(LOOK_EVERY_MS, Library::open);
        Self { options, lane: Lane::default(), open, driver: None, closed: None }
    }

    /// Gives up the library, which is shut down once every call has returned.
    pub fn let_go(&mut self) {
        if *self.open.status() != Status::New {
            discard(std::mem::replace(self, Self::new(self.options.clone())));
        }
    }

    pub fn has_gpus(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| !driver.gpus.is_empty())
    }

    /// Whether the last round found something that has yet to be asked about.
    pub fn has_new_calls(&mut self) -> bool {
        self.any_call(|status| *status == Status::New)
    }

    fn own_calls(&mut self) -> Vec<&mut dyn Question> {
        let Some(Driver { count, version, finders, .. }) = &mut self.driver else {
            return vec![&mut self.open];
        };
        let finders = finders.iter_mut().map(|finder| finder as &mut dyn Question);
        [count as &mut dyn Question, version].into_iter().chain(finders).collect()
    }

    fn gpus(&mut self) -> impl Iterator<Item = &mut Gpu> {
        self.driver.iter_mut().flat_map(|driver| &mut driver.gpus)
    }

    fn any_call(&mut self, test: fn(&Status) -> bool) -> bool {
        let mut found = self.own_calls().iter().any(|call| test(call.status()));
        self.gpus().for_each(|gpu| gpu.for_each_call(|call| found |= test(call.status())));
        found
    }

    /// Starts every call that is due.
    pub fn ask(&mut self, round: Round, working: Working) {
        self.gpus().for_each(|gpu| gpu.ask(round, &working));
        let jobs = self.own_calls().into_iter().filter_map(|call| call.ask(round)).collect();
        self.lane.run(jobs, &working);
    }

    pub fn overtake(&mut self) {
        self.lane.overtake();
        self.gpus().for_each(|gpu| gpu.overtake());
    }

    /// The present state, and the rows and incidents of this round.
    pub fn report(&mut self, round: Round) -> Observation {
        self.own_calls().into_iter().for_each(|call| call.listen(round));
        if let Some(library) = self.open.take() {
            self.driver = Some(Driver::new(library));
        }
        if let Some(Err(failure)) = self.driver.as_mut().map(|it| it.follow_list(&self.options)) {
            // NVML learns of a new driver or new GPUs only when it is initialised again.
            self.closed = Some(failure);
            discard(self.driver.take());
        }
        if self.driver.as_ref().is_some_and(|driver| !driver.finders.is_empty()) {
            self.closed = None;
        }

        let mut seen = Observation::default();
        let failure = match &mut self.driver {
            Some(driver) => {
                driver.report(round, &self.options, &mut seen);
                driver.count.failure()
            }
            None => self.open.failure(),
        };
        seen.problems.extend(failure.or(self.closed.as_ref()).map(|it| it.problem("", ALL_GPUS)));
        seen.ready = !self.any_call(|status| matches!(status, Status::New | Status::Awaited));
        seen
    }
}

/// An initialised library and the GPUs that it has shown.
struct Driver {
    library: Arc<Library>,
    version: Call<String>,
    known_version: Option<String>,
    count: Call<u32>,
    /// One for each index, so that a GPU that fails or hangs here hides no other.
    finders: Vec<Call<Identity>>,
    /// By index.
    gpus: Vec<Gpu>,
}

impl Driver {
    fn new(library: Arc<Library>) -> Self {
        let (for_version, for_count) = (Arc::clone(&library), Arc::clone(&library));
        Self {
            library,
            version: Call::new(ONCE, move || Ok(for_version.sys_driver_version()?)),
            known_version: None,
            count: Call::new(LOOK_EVERY_MS, move || match for_count.device_count()? {
                count @ ..=MAX_GPUS => Ok(count),
                _ => Err(Failure::Impossible),
            }),
            finders: Vec::new(),
            gpus: Vec::new(),
        }
    }

    /// Brings the GPUs up to date with the driver's list. It fails when the library is of no more use.
    fn follow_list(&mut self, options: &Options) -> Outcome<()> {
        match (self.count.take(), self.count.failure()) {
            (_, Some(gone @ (Failure::NoDriver | Failure::Mismatch))) => return Err(gone.clone()),
            (Some(0), _) if self.gpus.is_empty() => return Err(Failure::NoGpu),
            (Some(count), _) => {
                self.finders.truncate(count as usize);
                for index in self.finders.len() as u32..count {
                    let library = Arc::clone(&self.library);
                    self.finders.push(Call::new(LOOK_EVERY_MS, move || identify(&library, index)));
                }
            }
            (None, _) => {}
        }
        let found: Vec<Identity> = self.finders.iter_mut().filter_map(Call::take).collect();
        for gpu in &mut self.gpus {
            let index = gpu.identity.index;
            let displaced = found.iter().any(|other| other.index == index);
            gpu.listed &= (index as usize) < self.finders.len() && !displaced;
        }
        for identity in found {
            match self.gpus.iter_mut().find(|gpu| gpu.identity.id == identity.id) {
                Some(gpu) if gpu.identity == identity => gpu.listed = true,
                Some(gpu) => discard(std::mem::replace(gpu, Gpu::new(identity, options))),
                None => self.gpus.push(Gpu::new(identity, options)),
            }
        }
        self.gpus.sort_by_key(|gpu| gpu.identity.index);
        Ok(())
    }

    fn report(&mut self, round: Round, options: &Options, seen: &mut Observation) {
        self.known_version = self.version.take().or(self.known_version.take());
        seen.driver_version = self.known_version.clone();
        seen.problems.extend(self.version.failure().map(|it| it.problem("", "driver version")));
        for gpu in &mut self.gpus {
            gpu.report(round, options, seen);
        }
        // A GPU that was never identified has no id under which to report.
        for (index, finder) in (0..).zip(&self.finders) {
            if let Some(failure) = finder.failure()
                && !self.gpus.iter().any(|gpu| gpu.identity.index == index)
            {
                seen.problems.push(failure.problem("", &format!("GPU {index}")));
            }
        }
    }
}

fn identify(library: &Arc<Library>, index: u32) -> Outcome<Identity> {
    let handle = library.gpu(index)?;
    let named = |id: String| if id.is_empty() { Err(Failure::Unsupported) } else { Ok(id) };
    let uuid = handle.device().uuid().map_err(Failure::from).and_then(named);
    let id = or_else(uuid, || pci_address(&handle).and_then(named))?;
    Ok(Identity { id, index, handle })
}
