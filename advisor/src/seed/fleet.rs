//! The five simulated nodes whose week is repeated to make a large fleet.

use crate::period::{MINUTE, Period, WEEK};
use crate::simulation::{Hardware, Laggard, Machine, Program, Recurring, Run};

pub const NODES: usize = 5;
pub const NODE_DEVICES: u32 = 8;
/// The name of a program that runs only once begins with this.
pub const ONE_OFF: &str = "explore";

/// In each round every node gets a new job. These make 203 jobs: five a device, as in a busy cluster.
const ROUNDS: usize = 46;
/// How many different programs recur on one node at a time, and on several.
const SMALL_PROGRAMS: usize = 36;
const LARGE_PROGRAMS: usize = 4;
const TEAMS: [(&str, &str); 3] =
    [("llm-tuning", "language"), ("detection", "vision"), ("retrieval", "search")];

pub fn node_name(copy: usize, node: usize) -> String {
    format!("sim-{copy}-{node}")
}

/// Half of the programs waste something.
fn program(name: &str, number: usize) -> Program {
    let (user, account) = TEAMS[number % TEAMS.len()];
    let sound = Program {
        user,
        account,
        logs_every: Some(30.0),
        device_seconds: 0.5 + 0.1 * (number % 30) as f64,
        host_seconds: 0.02,
        tokens: Some(8192.0),
        memory_gib: 60.0,
        ..Program::new(&format!("{name}_{number}.py"))
    };
    let step = sound.device_seconds;
    let laggard = Laggard { rank: 5, host_seconds: 0.3 * step, device_seconds: 0.0 };
    let checkpoints = Recurring { every: 30 * MINUTE, lasts: 4 * MINUTE };
    match number % 12 {
        0 => Program { loader_seconds: 1.6 * step, ..sound },
        1 => Program { laggard: Some(laggard), ..sound },
        2 => Program { checkpoints: Some(checkpoints), ..sound },
        4 => Program { uses: 2, ..sound },
        6 => Program { host_seconds: 0.5 * step, ..sound },
        8 => Program { sm: 0.14, tensor: 0.03, bandwidth: 0.06, memory_gib: 20.0, ..sound },
        _ => sound,
    }
}

/// How many nodes each job of a round takes.
fn sizes(round: usize) -> &'static [usize] {
    match round {
        _ if round % 15 == 7 => &[4, 1],
        _ if round % 5 == 4 => &[2, 2, 1],
        _ => &[1; NODES],
    }
}

pub fn machines() -> Vec<Machine> {
    let mut random = fastrand::Rng::with_seed(0);
    let length = WEEK / ROUNDS as i64;
    let mut starts: Vec<i64> =
        (1..ROUNDS as i64).map(|at| at * length + random.i64(-length / 3..length / 3)).collect();
    starts.insert(0, 0);
    starts.push(WEEK);

    let mut runs: [Vec<Run>; NODES] = Default::default();
    for (round, time) in starts.windows(2).enumerate() {
        // No program runs twice at once, since those would meet and be one job.
        let mut small = Vec::from_iter(0..SMALL_PROGRAMS);
        random.shuffle(&mut small);
        let mut nodes = runs.iter_mut();
        for (place, size) in sizes(round).iter().enumerate() {
            let program = match size {
                1 if random.usize(..4) == 0 => program(ONE_OFF, round * NODES + place),
                1 => program("train", small[place]),
                _ => program(&format!("pretrain{size}"), (round + place) % LARGE_PROGRAMS),
            };
            let time = Period::new(time[0] + random.i64(0..20 * MINUTE), time[1]);
            for node in nodes.by_ref().take(*size) {
                node.push(Run { program: program.clone(), time });
            }
        }
    }
    let machine = |(node, runs): (usize, _)| Machine {
        boots: vec![Period::new(0, WEEK)],
        pool: (node == NODES - 1).then_some("committed"),
        // Only the first rank logs, so the jobs on these nodes have steps and the others have none.
        first_rank: if node % 2 == 0 { 0 } else { NODE_DEVICES },
        hardware: Some(Hardware::default()),
        ..Machine::rented(&node_name(0, node), ("aws", "NVIDIA H100 80GB HBM3", NODE_DEVICES), runs)
    };
    runs.into_iter().enumerate().map(machine).collect()
}
