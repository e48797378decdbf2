use std::os::unix::fs::symlink;

use perstep_agent::clock::wall_ms;

use super::*;
use crate::access::folder::Folder;
use crate::period::DAY;

struct Followed(Folder, watch::Sender<Keyring>);

impl Followed {
    fn new(path: PathBuf) -> Self {
        let (folder, keyring) = Folder::open(&path, true).unwrap();
        Self(folder, watch::Sender::new(keyring))
    }

    /// Whether an edit is taken, which the first look must never do.
    fn settle(&mut self) -> bool {
        assert!(!self.0.look(&self.1));
        self.0.look(&self.1)
    }

    fn admits(&self, token: &str) -> bool {
        self.1.borrow().holder(Proof::Token(tokens::digest(token)), &[]).is_ok()
    }

    fn key(&self) -> tokens::Digest {
        self.1.borrow().identity.as_ref().unwrap().1[0].key
    }
}

#[test]
fn a_bad_file_stops_a_start_and_in_a_running_advisor_keeps_the_last_good_one() {
    let (made, other) = (Made::new(), Made::new());
    made.fleet().issue_certificate("node", Role::Agent).unwrap();
    let (token, mut followed) = (made.token("read"), Followed::new(made.at("advisor")));
    let (key, lines) = (followed.key(), made.read("advisor/tokens"));
    let cut = |name: &str| made.read(&format!("advisor/{name}"))[..150].to_owned();
    for (name, text, fault) in [
        ("tokens", String::new(), "is empty"),
        ("tokens", cut("tokens"), "tokens:2:"),
        ("tokens", format!("read me {token}"), "not with the token"),
        ("tokens", format!("{token} me read"), "begin with agent"),
        ("tokens", token.clone(), "ROLE NAME SHA256"),
        ("tokens", lines.repeat(2), "tokens:6: an earlier line"),
        ("tls.crt", cut("tls.crt"), "tls.crt is a damaged"),
        ("tls.key", cut("tls.key"), "no whole"),
        ("tls.key", other.read("advisor/tls.key"), "is not the key of"),
        ("clients.crt", String::new(), "no PEM certificate"),
    ] {
        let path = made.at("advisor").join(name);
        let good = fs::read(&path).unwrap();
        fs::write(&path, text).unwrap();
        let message = format!("{:#}", Folder::open(&made.at("advisor"), true).err().unwrap());
        assert!(message.contains(fault) && !message.contains(&token), "{message}");
        assert!(!followed.settle() && followed.admits(&token) && followed.key() == key, "{fault}");
        fs::write(&path, good).unwrap();
        assert!(followed.settle());
    }
}

#[test]
fn a_damaged_certificate_does_not_hold_up_a_revocation() {
    let made = Made::new();
    let mut followed = Followed::new(made.at("advisor"));
    fs::write(made.at("advisor/tls.crt"), "").unwrap();
    made.fleet().revoke("read").unwrap();
    assert!(followed.settle());
    assert!(!followed.admits(&made.token("read")) && followed.admits(&made.token("agent")));
}

#[test]
fn the_tokens_of_two_fleets_can_be_joined_though_both_bar_a_certificate() {
    let (old, new) = (Made::new(), Made::new());
    old.fleet().issue_certificate("node", Role::Agent).unwrap();
    old.fleet().revoke("node").unwrap();
    new.fleet().revoke_file("node", &old.at("node/tls.crt")).unwrap();
    let mut followed = Followed::new(old.at("advisor"));
    let joined = old.read("advisor/tokens") + &new.read("advisor/tokens");
    fs::write(old.at("advisor/tokens"), joined).unwrap();
    assert!(followed.settle());
    assert!(followed.admits(&old.token("read")) && followed.admits(&new.token("read")));
    says(verdict(&old.gate(), Some(&old.chain("node")), &call(PUSH, &[])), "was revoked");
}

#[test]
fn a_secret_that_kubernetes_swaps_is_taken() {
    let (old, new, mount) = (Made::new(), Made::new(), tempfile::tempdir().unwrap());
    let at = |name: &str| mount.path().join(name);
    symlink(old.at("advisor"), at("..data")).unwrap();
    for name in ["tokens", "tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), at(name)).unwrap();
    }
    let mut followed = Followed::new(mount.path().into());
    let key = followed.key();
    symlink(new.at("advisor"), at("..next")).unwrap();
    fs::rename(at("..next"), at("..data")).unwrap();
    assert!(followed.settle() && followed.key() != key);
    assert!(followed.admits(&new.token("read")) && !followed.admits(&old.token("read")));
}

#[test]
fn the_warning_begins_thirty_days_before_the_certificate_expires() {
    let made = Made::new();
    let (_, keyring) = Folder::open(&made.at("advisor"), true).unwrap();
    let after = |days: i64| keyring.warnings(wall_ms() + days * DAY).concat();
    assert_eq!(after(699), "");
    says(after(701), "\"perstep advisor\" expires at");
    says(after(731), "expired at");
}
