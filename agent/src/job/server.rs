//! Which of the processes that hold devices work for the server at an address.
//!
//! vLLM answers in one process and holds its GPUs in that one's descendants. So a holder belongs to
//! the server if it, or an ancestor, has the listening socket open.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use super::process::ProcessTable;
use super::{software, tree};
use crate::host::files;

/// The state of a listening socket in `/proc/PID/net/tcp`.
const LISTEN: &str = "0A";

/// Those of `pids` that work for whatever listens at `address`. `root` holds `proc`.
pub fn behind(root: &Path, address: SocketAddr, pids: &BTreeSet<u32>) -> BTreeSet<u32> {
    let table = ProcessTable::new(root);
    let folder = |pid: u32| root.join(format!("proc/{pid}"));
    let mut networks = HashMap::new();
    let mut serves = |pid: u32| {
        let sockets = networks.entry(table.network(pid)?).or_insert_with(|| {
            let reached = has_address(root, &folder(pid), address.ip());
            if reached { listening(&folder(pid), address) } else { Vec::new() }
        });
        let stat = table.stat(pid).filter(|_| !sockets.is_empty())?;
        Some(table.lineage(&stat).any(|process| holds(&folder(process.pid), sockets)))
    };
    pids.iter().copied().filter(|pid| serves(*pid) == Some(true)).collect()
}

/// Those of `pids` that work for a vLLM server, if there is just one such server among them. A port
/// that Docker publishes leads to no socket of the server's own.
pub fn only_vllm(root: &Path, pids: &BTreeSet<u32>) -> BTreeSet<u32> {
    let table = ProcessTable::new(root);
    let server = |pid: &u32| {
        let tree = tree::find(&table, &table.stat(*pid)?);
        let (framework, serves) = software::of(&table, *pid, &tree);
        (serves && framework == "vllm").then_some((tree.program.stat.pid, *pid))
    };
    let (servers, workers): (BTreeSet<u32>, _) = pids.iter().filter_map(server).unzip();
    if servers.len() == 1 { workers } else { BTreeSet::new() }
}

/// Whether the agent reaches a process's network at `ip`. Every container has a loopback of its own.
fn has_address(root: &Path, process: &Path, ip: IpAddr) -> bool {
    let read = |name| files::network_table(process, name);
    match ip {
        _ if ip.is_loopback() || ip.is_unspecified() => {
            let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
            network(process) == network(&root.join("proc/self"))
        }
        IpAddr::V4(ip) => {
            let (routes, leaf) = (read("fib_trie"), format!("|-- {ip}"));
            let mut pairs = routes.lines().zip(routes.lines().skip(1));
            pairs.any(|(line, next)| line.trim() == leaf && next.contains("host LOCAL"))
        }
        IpAddr::V6(ip) => read("if_inet6").contains(&format!("{:032x}", ip.to_bits())),
    }
}

/// The sockets that accept connections to `address` in a process's network, as links name them.
fn listening(process: &Path, address: SocketAddr) -> Vec<PathBuf> {
    let socket = |line: &str| {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        let (ip, port) = fields.get(1)?.split_once(':')?;
        let on_port =
            *fields.get(3)? == LISTEN && u16::from_str_radix(port, 16) == Ok(address.port());
        let ip = kernel_address(ip).filter(|_| on_port)?;
        let accepts = ip.is_unspecified() || ip == address.ip() || address.ip().is_unspecified();
        accepts.then_some(format!("socket:[{}]", fields.get(9)?).into())
    };
    files::tcp_sockets(process).filter_map(|line| socket(&line)).collect()
}

/// The kernel prints an address as words of 32 bits, each in the machine's own byte order.
fn kernel_address(hex: &str) -> Option<IpAddr> {
    let word = |at| Some(u32::from_str_radix(hex.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..hex.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => Some(Ipv4Addr::from(four).into()),
        Err(_) => Some(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical()),
    }
}

fn holds(process: &Path, sockets: &[PathBuf]) -> bool {
    let mut open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    open.any(|file| fs::read_link(file.path()).is_ok_and(|target| sockets.contains(&target)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A process in a network where socket 70 listens on port 8000 and socket 71 on 8001.
    fn add(root: &Path, (pid, parent): (u32, u32), network: u8, socket: u32, arguments: &str) {
        let folder = root.join(format!("proc/{pid}"));
        ["fd", "ns", "net"].iter().for_each(|it| fs::create_dir_all(folder.join(it)).unwrap());
        let write = |name, text: String| fs::write(folder.join(name), text).unwrap();
        write("stat", format!("{pid} (vllm) S {parent} {}", "0 ".repeat(30)));
        write("cmdline", arguments.replace(' ', "\0"));
        let row = |port, inode| format!("0: 00000000:{port:04X} 0:0 0A 0:0 0:0 0 0 0 {inode}\n");
        write("net/tcp", row(8000, 70) + &row(8001, 71));
        write("net/fib_trie", format!("  |-- 10.0.0.{network}\n     /32 host LOCAL\n"));
        symlink(format!("net:[{network}]"), folder.join("ns/net")).unwrap();
        symlink(format!("socket:[{socket}]"), folder.join("fd/3")).unwrap();
    }

    #[test]
    fn each_address_leads_to_the_workers_of_its_own_server() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        add(root, (10, 0), 1, 70, "vllm serve a");
        add(root, (11, 10), 1, 0, "VLLM::Worker");
        add(root, (12, 10), 1, 0, "VLLM::Worker");
        add(root, (20, 0), 1, 71, "vllm serve b");
        add(root, (30, 0), 2, 70, "vllm serve c");
        add(root, (40, 0), 1, 0, "python train.py");
        symlink("40", root.join("proc/self")).unwrap();
        let holders = BTreeSet::from([11, 12, 20, 30, 40]);
        let at = |address: &str| Vec::from_iter(behind(root, address.parse().unwrap(), &holders));
        assert_eq!(at("127.0.0.1:8000"), [11, 12]);
        assert_eq!(at("127.0.0.1:8001"), [20]);
        assert_eq!(at("10.0.0.2:8000"), [30]);
        assert!(at("10.0.0.9:8000").is_empty() && at("127.0.0.1:8002").is_empty());

        assert!(only_vllm(root, &holders).is_empty());
        assert_eq!(only_vllm(root, &[30, 40].into()), [30].into());
    }
}
