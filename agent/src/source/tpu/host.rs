//! One look at the host: its chips, their servers and their owners, joined into an observation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use perstep_config::catalog::Accelerator;
use perstep_proto::v1::{Device, DeviceKind, Metric};

use super::chips::{self, Chip, Foreign};
use super::holders::{self, Holder, Holders};
use super::identity::{self, Slice};
use super::placement::{Placed, Placement, Pool};
use super::problems;
use super::reply::Kind;
use super::rows::Timeline;
use super::servers::{self, Server, Servers};
use crate::source::{Observation, Options, Owner, Process};
use crate::{clock, node};

/// Chips appear when a VM is set up and seldom after, and a GPU host has hundreds of PCI functions.
const DISCOVERY_PERIOD_MS: i64 = 10_000;

/// What is remembered of a chip from one look to the next.
#[derive(Default)]
struct Record {
    timeline: Timeline,
    memory_bytes: Option<u64>,
}

pub struct Host {
    options: Options,
    /// Empty when sysfs shows none.
    chips: Vec<Chip>,
    foreign: Foreign,
    next_discovery_ms: i64,
    /// What the configuration and the host's own file say, in that order.
    slices: [Slice; 2],
    /// Kept after the job that revealed it has ended.
    model: Option<&'static Accelerator>,
    /// The most chips that servers have shown at once, where sysfs shows none.
    served_chips: usize,
    /// Endpoints that a cluster manager has named.
    suggested: Vec<String>,
    servers: Servers,
    holders: Holders,
    records: BTreeMap<String, Record>,
}

impl Host {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            chips: Vec::new(),
            foreign: Foreign::default(),
            next_discovery_ms: 0,
            slices: Default::default(),
            model: None,
            served_chips: 0,
            suggested: Vec::new(),
            servers: Servers::default(),
            holders: Holders::default(),
            records: BTreeMap::new(),
        }
    }

    pub fn suggest(&mut self, endpoints: Vec<String>) {
        if endpoints != self.suggested {
            (self.suggested, self.next_discovery_ms) = (endpoints, 0);
        }
    }

    pub async fn look(&mut self) -> Observation {
        self.discover();
        let appeared = self.servers.poll().await;
        let now_ms = clock::uptime_ms();
        self.holders.recheck();
        let is_held = |chip: &Chip| self.holders.all.iter().any(|one| one.holds(&chip.nodes));
        if appeared || (self.holders.scan_is_due(now_ms) && !self.chips.iter().all(is_held)) {
            self.holders.scan(&self.options.root, now_ms);
        }
        self.identify();
        self.observe(now_ms)
    }

    fn discover(&mut self) {
        let now_ms = clock::uptime_ms();
        if now_ms < self.next_discovery_ms {
            return;
        }
        self.next_discovery_ms = now_ms + DISCOVERY_PERIOD_MS;
        let Options { root, tpu_endpoints, accelerator } = &self.options;
        self.chips = chips::discover(root, &mut self.foreign);
        let configured = accelerator.as_deref().map(Slice::named).unwrap_or_default();
        self.slices = [configured, Slice::of_host(root)];
        let mut addresses = servers::addresses(tpu_endpoints, !self.chips.is_empty());
        // A pod on the host's network has one of the usual servers, under another address.
        let own = match self.suggested.is_empty() || addresses.is_empty() {
            true => BTreeSet::new(),
            false => holders::addresses(&root.join("proc/self")),
        };
        let is_new = |endpoint: &&String| {
            !endpoint.parse::<SocketAddr>().is_ok_and(|socket| own.contains(&socket.ip()))
        };
        // Configured endpoints are the whole list.
        let suggested = self.suggested.iter().filter(|_| tpu_endpoints.is_empty());
        addresses.extend(suggested.filter(is_new).cloned());
        self.servers.set(&addresses, node::boot_id(root));
    }

    fn identify(&mut self) {
        let serving = |holder: &&Holder| self.servers.all.iter().any(|one| one.is_run_by(holder));
        let owners = self.holders.all.iter().filter(serving).map(|holder| &holder.slice);
        let stated = self.slices.iter().chain(owners).find_map(|slice| slice.model);
        let implied = || identity::model_from_memory(&Pool::new(&self.servers.all, |_| true).reply);
        let found = self.chips.first().map(|chip| chip.model);
        let model = found.or(stated).or_else(implied).or(self.model);
        if model != self.model {
            // The model decides how many devices make a chip.
            (self.model, self.served_chips) = (model, 0);
            self.records.values_mut().for_each(|record| record.memory_bytes = None);
        }
    }

    fn observe(&mut self, now_ms: i64) -> Observation {
        let (servers, all_holders) = (&self.servers.all, &self.holders.all);
        let (placement, holders) = if self.chips.is_empty() {
            let placement = Placement::by_rank(servers, self.model);
            let shown = placement.chips.keys().last().map_or(0, |rank| rank + 1);
            self.served_chips = self.served_chips.max(shown);
            let holders = |rank| {
                let server = placement.chips.get(&rank).and_then(|chip| servers.get(chip.server));
                let runs = |holder: &&Holder| server.is_some_and(|server| server.is_run_by(holder));
                all_holders.iter().filter(runs).collect()
            };
            let holders: Vec<Vec<_>> = (0..self.served_chips).map(holders).collect();
            (placement, holders)
        } else {
            let holders =
                |chip: &Chip| all_holders.iter().filter(|h| h.holds(&chip.nodes)).collect();
            let holders: Vec<Vec<_>> = self.chips.iter().map(holders).collect();
            (Placement::on_chips(servers, self.model, &holders), holders)
        };

        // A server whose process is not among the holders may be using any chip.
        let is_held = |rank: &usize| holders.get(*rank).is_some_and(|all| !all.is_empty());
        let seen = placement.chips.iter().filter(|(rank, _)| is_held(rank));
        let seen = BTreeSet::from_iter(seen.map(|(_, chip)| chip.server));
        let explained = |(position, server): (usize, &Server)| {
            server.outcome.is_some() && (!server.is_present() || seen.contains(&position))
        };
        let sees_all = self.holders.complete && servers.iter().enumerate().all(explained);

        let ready = servers.iter().all(|server| server.outcome.is_some());
        let mut observation = Observation { ready, ..Observation::default() };
        let mut free = 0;
        for (rank, holders) in holders.iter().enumerate() {
            let chip = self.chips.get(rank);
            let id = chip.map_or_else(|| format!("tpu-{rank}"), |chip| chip.address.clone());
            let placed = placement.chips.get(&rank);
            let server = placed.and_then(|placed| servers.get(placed.server));
            let owners = owners(&id, holders, server);
            let is_free =
                owners.is_empty() && sees_all && chip.is_some_and(|c| !c.nodes.is_empty());
            free += usize::from(is_free);

            let record = self.records.entry(id.clone()).or_default();
            record.update(placed, server, now_ms);
            let processes = (is_free || !owners.is_empty()).then_some(owners.len() as f64);
            record.timeline.put(Metric::Processes, processes, now_ms);
            observation.rows.extend(record.timeline.finish(&id, now_ms));

            if chip.is_some_and(|chip| chip.nodes.is_empty()) {
                observation.problems.push(problems::no_driver(&id));
            }
            if !owners.is_empty() && !record.timeline.has_duty(now_ms) {
                observation.problems.push(problems::in_use_without_data(&id, server));
            }
            observation.owners.extend(owners);
            let model = chip.map(|chip| chip.model).or(self.model);
            observation.devices.push(Device {
                id,
                kind: DeviceKind::Tpu.into(),
                model: model.map(|model| model.name.clone()).unwrap_or_default(),
                index: rank as u32,
                pci_address: chip.map(|chip| chip.address.clone()).unwrap_or_default(),
                memory_bytes: record.memory_bytes,
                slice: None,
            });
        }
        self.expect_devices(&mut observation);
        observation.problems.extend(self.holders.crowded.then(problems::crowded));
        self.explain(&mut observation, &placement, free);
        for (position, server) in self.servers.all.iter_mut().enumerate() {
            if let Some(program) = &mut server.program {
                program.seen |= seen.contains(&position);
            }
        }
        observation
    }

    /// A slice's size is a job's only if the job has the whole of this host.
    fn expect_devices(&self, Observation { devices, owners, .. }: &mut Observation) {
        let mut chips_of = BTreeMap::<Option<u32>, usize>::new();
        let pid = |owner: &Owner| match owner.process {
            Process::Pid(pid) => Some(pid),
            Process::Served { .. } => None,
        };
        owners.iter().for_each(|owner| *chips_of.entry(pid(owner)).or_default() += 1);
        let all_held =
            BTreeSet::from_iter(owners.iter().map(|o| &o.device_id)).len() == devices.len();
        for owner in owners {
            let own = self.holders.all.iter().find(|holder| Some(holder.pid) == pid(owner));
            let slices = own.map(|holder| &holder.slice).into_iter().chain(&self.slices);
            let fits = |slice: &&Slice| slice.model.is_none_or(|model| Some(model) == self.model);
            let size = slices.filter(fits).find_map(|slice| slice.chips);
            let held = chips_of.get(&pid(owner)).copied();
            // Processes that divide a lone host may be unrelated; a larger slice starts as one.
            owner.expected_devices = size.filter(|size| {
                held == Some(*size as usize) || (all_held && *size as usize > devices.len())
            });
        }
    }

    fn explain(&self, observation: &mut Observation, placement: &Placement, free: usize) {
        let Observation { devices, owners, problems: all, .. } = observation;
        if devices.is_empty() {
            all.push(problems::no_chips());
        } else {
            all.push(problems::no_real_utilization());
            all.extend(self.model.is_none().then(problems::no_model));
        }
        let visible = |chip: &Chip| {
            let by_pid = |owner: &&Owner| matches!(owner.process, Process::Pid(_));
            owners.iter().filter(by_pid).any(|owner| owner.device_id == chip.address)
        };
        if !self.holders.complete && !self.chips.iter().all(visible) {
            all.push(problems::owners_hidden());
        }
        let idle = free > 0 && free == devices.len();
        all.extend(problems::of_servers(&self.servers, placement, idle));
    }
}

impl Record {
    fn update(&mut self, placed: Option<&Placed>, server: Option<&Server>, now_ms: i64) {
        let Some(Placed { samples, .. }) = placed else {
            return self.timeline.measure(&BTreeMap::new(), now_ms);
        };
        if server.is_some_and(|server| server.fresh) {
            self.timeline.measure(samples, now_ms);
        }
        if let Some(totals) = samples.get(&Kind::MemoryTotal) {
            let bytes = |total: f64| Metric::MemoryUsed.encode(total).filter(|bytes| *bytes > 0);
            let sum: Option<i64> = totals.iter().map(|total| bytes(total.value)).sum();
            self.memory_bytes = sum.map(i64::unsigned_abs).or(self.memory_bytes);
        }
    }
}

/// The processes that hold a chip, else the program whose server speaks for it.
fn owners(device_id: &str, holders: &[&Holder], server: Option<&Server>) -> Vec<Owner> {
    let program = server.and_then(Server::running);
    // A program whose process has just exited may still have answered the last poll.
    let unseen = program.filter(|program| holders.is_empty() && !program.seen);
    let pids = holders.iter().map(|holder| Process::Pid(holder.pid));
    let owner = |process| Owner {
        device_id: device_id.into(),
        process,
        framework: program.and_then(|program| program.framework.clone()),
        expected_devices: None,
    };
    pids.chain(unseen.map(|program| program.stand_in.clone())).map(owner).collect()
}
