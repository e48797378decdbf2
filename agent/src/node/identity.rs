//! The node's id, which stays with a machine and not with a copy of its disk.
//!
//! `state_dir/node-id` has the id on its first line, and then hashes of what marked the machine at
//! the agent's last start. GPUs, the host name and `/etc/machine-id` are no such marks: the first
//! two change on one machine, and the last is copied with an image.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use perstep_proto::stable_id;

use super::{boot_id, first_line, random_id};
use crate::spool::create_whole;

/// What firmware says when its maker has set no UUID, less the dashes.
const PLACEHOLDER_UUIDS: [&str; 3] = [
    "00000000000000000000000000000000",
    "ffffffffffffffffffffffffffffffff",
    "03000200040005000006000700080009",
];

pub struct Identity {
    pub id: String,
    /// The state directory has just turned out to be a copy of another machine's.
    pub copied: bool,
}

/// Each is empty where it cannot be read.
#[derive(Clone, Default, PartialEq)]
struct Marks {
    boot: Vec<String>,
    firmware: Vec<String>,
    network_cards: Vec<String>,
}

impl Marks {
    fn of_machine(root: &Path) -> Self {
        let uuid = first_line(&root.join("sys/class/dmi/id/product_uuid"));
        let uuid = uuid.replace('-', "").to_lowercase();
        let cards = fs::read_dir(root.join("sys/class/net")).into_iter().flatten().flatten();
        // Bridges and tunnels have no device, and type 0 is an address that came with the card.
        let cards = cards.map(|card| card.path()).filter(|card| {
            card.join("device").exists() && first_line(&card.join("addr_assign_type")) == "0"
        });
        Self {
            boot: hashed([boot_id(root)]),
            firmware: hashed(Some(uuid).filter(|uuid| !PLACEHOLDER_UUIDS.contains(&&**uuid))),
            network_cards: hashed(cards.map(|card| first_line(&card.join("address")))),
        }
    }

    fn parse(text: &str) -> Self {
        let marks = |kind: &str| {
            let line = text.lines().find_map(|line| line.strip_prefix(kind));
            line.unwrap_or_default().split_whitespace().map(String::from).collect()
        };
        Self {
            boot: marks("boot "),
            firmware: marks("firmware "),
            network_cards: marks("network "),
        }
    }

    fn lines(&self) -> String {
        let [boot, firmware, cards] =
            [&self.boot, &self.firmware, &self.network_cards].map(|marks| marks.join(" "));
        format!("boot {boot}\nfirmware {firmware}\nnetwork {cards}\n")
    }

    /// The best kind of mark that both have decides. With none, it is the same machine.
    fn is_another_machine_than(&self, before: &Self) -> bool {
        let differ = |now: &[String], then: &[String]| {
            (!now.is_empty() && !then.is_empty()).then(|| now.iter().all(|it| !then.contains(it)))
        };
        differ(&self.firmware, &before.firmware)
            // A container can get other cards each time that it starts.
            .or(differ(&self.boot, &before.boot).filter(|rebooted| !rebooted))
            .or(differ(&self.network_cards, &before.network_cards))
            .unwrap_or(false)
    }

    /// Keeps the earlier marks of each kind that cannot be read now.
    fn or(self, before: &Self) -> Self {
        let or = |now: Vec<_>, then: &Vec<_>| if now.is_empty() { then.clone() } else { now };
        Self {
            firmware: or(self.firmware, &before.firmware),
            network_cards: or(self.network_cards, &before.network_cards),
            ..self
        }
    }
}

fn hashed(marks: impl IntoIterator<Item = String>) -> Vec<String> {
    let known = marks.into_iter().filter(|mark| !mark.is_empty());
    let mut hashes: Vec<String> = known.map(|mark| stable_id([mark])).collect();
    hashes.sort_unstable();
    hashes
}

/// Reads the id, or makes one if there is none or if it is that of another machine than `root`'s.
pub fn identify(state_dir: &Path, root: &Path) -> anyhow::Result<Identity> {
    let path = state_dir.join("node-id");
    let write = |id: &str, marks: &Marks| {
        create_whole(&path, format!("{id}\n{}", marks.lines()).as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let text = match fs::read(&path) {
        Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error).context(format!("cannot read {}", path.display())),
    };
    let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let known = text.as_deref().and_then(|text| text.lines().next()).filter(is_id);
    let (marks, before) = (Marks::of_machine(root), Marks::parse(text.as_deref().unwrap_or("")));
    match known {
        Some(id) if marks.is_another_machine_than(&before) => tracing::warn!(
            "{} was copied from another machine, node {id}, so this one gets a new id",
            state_dir.display()
        ),
        Some(id) => {
            let marks = marks.or(&before);
            // A full disk must not keep the agent from starting.
            if marks != before
                && let Err(error) = write(id, &marks)
            {
                tracing::warn!("{error:#}");
            }
            return Ok(Identity { id: id.into(), copied: false });
        }
        None if text.is_some() => {
            tracing::warn!("{} is damaged, so the node gets a new id", path.display());
        }
        None => {}
    }
    let id = random_id();
    write(&id, &marks)?;
    Ok(Identity { id, copied: known.is_some() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A boot id, a firmware UUID and the addresses of network cards.
    type Machine<'a> = (&'a str, &'a str, &'a [&'a str]);

    fn start_on(state_dir: &Path, (boot, uuid, cards): Machine<'_>) -> Identity {
        let root = tempfile::tempdir().unwrap();
        let put = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        put("proc/sys/kernel/random/boot_id", boot);
        put("sys/class/dmi/id/product_uuid", uuid);
        put("sys/class/net/docker0/address", "the same everywhere");
        put("sys/class/net/docker0/addr_assign_type", "0");
        for card in cards {
            for (name, text) in [("address", *card), ("addr_assign_type", "0"), ("device", "")] {
                put(&format!("sys/class/net/{card}/{name}"), text);
            }
        }
        identify(state_dir, root.path()).unwrap()
    }

    /// Whether the last machine has the id of the first.
    fn keeps_id(machines: &[Machine<'_>]) -> bool {
        let state = tempfile::tempdir().unwrap();
        let all: Vec<_> = machines.iter().map(|it| start_on(state.path(), *it)).collect();
        let last = all.last().unwrap();
        assert_eq!(last.copied, last.id != all[0].id);
        assert_eq!(start_on(state.path(), *machines.last().unwrap()).id, last.id);
        !last.copied
    }

    #[test]
    fn a_reboot_a_new_card_and_a_container_keep_the_id() {
        assert!(keeps_id(&[("1", "u", &["a"]), ("2", "U", &["b"])]));
        assert!(keeps_id(&[("1", "", &["a", "b"]), ("2", "", &["b", "c"]), ("3", "", &["c"])]));
        assert!(keeps_id(&[("1", "", &["a"]), ("1", "", &["b"])]));
        assert!(keeps_id(&[("1", "u", &["a"]), ("2", "", &[])]));
    }

    #[test]
    fn a_copy_on_other_firmware_or_with_other_cards_gets_its_own_id() {
        assert!(!keeps_id(&[("1", "u", &["a"]), ("1", "v", &["a"])]));
        assert!(!keeps_id(&[("1", "u", &[]), ("2", "", &[]), ("3", "v", &[])]));
        let unset = "03000200-0400-0500-0006-000700080009";
        assert!(!keeps_id(&[("1", unset, &["a"]), ("2", unset, &["b"])]));
    }

    #[test]
    fn an_id_without_marks_is_kept_and_gains_them() {
        let (state, id) = (tempfile::tempdir().unwrap(), random_id());
        fs::write(state.path().join("node-id"), format!("{id}\n")).unwrap();
        assert_eq!(start_on(state.path(), ("1", "u", &[])).id, id);
        assert_ne!(start_on(state.path(), ("2", "v", &[])).id, id);
    }
}
