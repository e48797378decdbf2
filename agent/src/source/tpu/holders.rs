//! Finds the processes that hold chips, without walking all of `/proc` every second.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::chips::Node;
use super::identity::Slice;
use crate::clock;
use crate::host::files;

/// A scan is followed by a rest this many times its CPU time, which keeps it to 0.1% of a core.
const REST_PER_COST: u32 = 1000;
/// However small the host, a job takes longer than this to start.
const SHORTEST_REST_MS: i64 = 2_000;
/// However large the host, a job without a metric server is noticed within this time.
const LONGEST_REST_MS: i64 = 60_000;
/// The kernel gives the first pid namespace this fixed number. From any other, the host's
/// processes cannot be seen.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
/// Forked children inherit a chip. Those beyond this many on one chip are left out.
pub const MOST_HOLDERS: usize = 256;
/// Of one process. A metric server's is among the first.
const MOST_SOCKETS: usize = 16_384;
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// A process with a device node open.
#[derive(Debug)]
pub struct Holder {
    pub pid: u32,
    pub slice: Slice,
    /// The TCP ports on which it listens.
    pub ports: BTreeSet<u16>,
    /// The IPv4 addresses of its network namespace.
    pub addresses: BTreeSet<IpAddr>,
    /// Each node with the link in `/proc` that showed it.
    links: Vec<(Node, PathBuf)>,
}

impl Holder {
    pub fn holds(&self, nodes: &[Node]) -> bool {
        self.links.iter().any(|(node, _)| nodes.contains(node))
    }
}

#[derive(Debug, Default)]
pub struct Holders {
    pub all: Vec<Holder>,
    /// The last scan could look at every process of the host.
    pub complete: bool,
    /// It left out some of a chip's holders.
    pub crowded: bool,
    next_scan_ms: i64,
}

impl Holders {
    /// Forgets what has been closed. That calls for a scan, as a successor may hold it now.
    pub fn recheck(&mut self) {
        for holder in &mut self.all {
            let before = holder.links.len();
            holder.links.retain(|(node, link)| {
                target(link).is_ok_and(|path| Node::from_path(&path) == Some(*node))
            });
            if holder.links.len() < before {
                self.next_scan_ms = 0;
            }
        }
        self.all.retain(|holder| !holder.links.is_empty());
    }

    pub fn scan_is_due(&self, now_ms: i64) -> bool {
        now_ms >= self.next_scan_ms
    }

    /// Looks at every open file of every process.
    pub fn scan(&mut self, root: &Path, now_ms: i64) {
        let began = clock::thread_cpu_time();
        let proc = root.join("proc");
        // A mount with hidepid refuses nothing: it leaves out other users' processes, init too.
        self.complete = target(&proc.join("1/ns/pid")).is_ok_and(|ns| ns == HOST_PID_NAMESPACE);
        self.all.clear();
        self.crowded = false;
        for entry in fs::read_dir(&proc).into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            match self.inspect(pid, &entry.path()) {
                Ok(holder) => self.all.extend(holder),
                Err(error) => self.complete &= vanished(&error),
            }
        }
        self.all.sort_by_key(|holder| holder.pid);
        let rest_ms = ((clock::thread_cpu_time() - began) * REST_PER_COST).as_millis() as i64;
        self.next_scan_ms = now_ms + rest_ms.clamp(SHORTEST_REST_MS, LONGEST_REST_MS);
    }

    fn inspect(&mut self, pid: u32, folder: &Path) -> io::Result<Option<Holder>> {
        let (mut links, mut sockets) = (Vec::<(Node, PathBuf)>::new(), Vec::new());
        for entry in fs::read_dir(folder.join("fd"))? {
            let link = entry?.path();
            match target(&link) {
                Ok(path) if path.starts_with("socket:[") => {
                    sockets.extend((sockets.len() < MOST_SOCKETS).then_some(path));
                }
                Ok(path) => {
                    let is_new = |node: &Node| links.iter().all(|(known, _)| known != node);
                    let node = Node::from_path(&path).filter(is_new);
                    links.extend(node.map(|node| (node, link)));
                }
                Err(error) if vanished(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let held = links.len();
        links.retain(|(node, _)| {
            self.all.iter().filter(|other| other.holds(&[*node])).count() < MOST_HOLDERS
        });
        self.crowded |= links.len() < held;
        Ok((!links.is_empty()).then(|| Holder {
            pid,
            slice: Slice::of_process(folder),
            ports: listening_ports(folder, &sockets),
            addresses: addresses(folder),
            links,
        }))
    }
}

/// Given a process's folder in `/proc`. The routing table marks each on the line that follows it.
pub fn addresses(folder: &Path) -> BTreeSet<IpAddr> {
    let table = files::network_table(folder, "fib_trie");
    let own =
        table.lines().zip(table.lines().skip(1)).filter(|(_, next)| next.contains("host LOCAL"));
    own.filter_map(|(line, _)| line.split_whitespace().last()?.parse().ok()).collect()
}

fn listening_ports(folder: &Path, sockets: &[String]) -> BTreeSet<u16> {
    let port = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
        sockets.contains(&format!("socket:[{inode}]")).then_some(port)
    };
    files::tcp_sockets(folder).filter_map(|line| port(&line)).collect()
}

fn target(link: &Path) -> io::Result<String> {
    Ok(fs::read_link(link)?.to_string_lossy().into_owned())
}

/// The process ended, or closed the file, while it was being looked at.
fn vanished(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use fake_tpu::Machine;

    use super::*;

    #[test]
    fn the_kernels_own_table_gives_a_listeners_port() {
        use std::os::fd::AsRawFd;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = Path::new("/proc/self");
        let socket = target(&own.join(format!("fd/{}", listener.as_raw_fd()))).unwrap();
        let port = listener.local_addr().unwrap().port();
        assert_eq!(listening_ports(own, &[socket]), BTreeSet::from([port]));
    }

    #[test]
    fn the_kernels_own_table_gives_a_processs_addresses_and_no_broadcast() {
        let own = addresses(Path::new("/proc/self"));
        assert!(
            own.contains(&[127, 0, 0, 1].into()) && !own.contains(&[127, 255, 255, 255].into())
        );
    }

    #[test]
    fn a_scan_rests_until_a_holder_lets_go() {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine::new(root.path());
        machine.hold(7, &["/dev/accel0"]);
        let mut holders = Holders::default();
        holders.scan(root.path(), 5000);
        holders.recheck();
        assert!(holders.all[0].holds(&[Node::Accel(0)]) && !holders.scan_is_due(6000));

        machine.hold(7, &["/var/log/train.log"]);
        holders.recheck();
        assert!(holders.all.is_empty() && holders.scan_is_due(6000));
    }

    #[test]
    fn a_fork_storm_on_one_chip_is_cut_off_and_hides_no_other_chips_holder() {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine::new(root.path());
        for pid in 100..700 {
            machine.hold(pid, &["/dev/accel0", "/dev/accel0"]);
        }
        machine.hold(700, &["/dev/accel1"]);
        let mut holders = Holders::default();
        holders.scan(root.path(), 0);
        assert!(holders.crowded && holders.all.iter().any(|holder| holder.pid == 700));
        assert_eq!(holders.all.iter().flat_map(|holder| &holder.links).count(), MOST_HOLDERS + 1);
    }

    #[test]
    fn a_scan_that_cannot_see_everything_is_incomplete() {
        let blindfolds: [fn(&Machine); 3] = [
            |machine| machine.exit(1),
            |machine| machine.link("proc/1/ns/pid", "pid:[4026532001]"),
            |machine| machine.write("proc/7/fd", "cannot be listed"),
        ];
        for blindfold in blindfolds {
            let root = tempfile::tempdir().unwrap();
            let machine = Machine::new(root.path());
            let mut holders = Holders::default();
            holders.scan(root.path(), 0);
            assert!(holders.complete);
            blindfold(&machine);
            holders.scan(root.path(), 0);
            assert!(!holders.complete);
        }
    }
}
