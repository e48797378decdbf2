use std::os::unix::fs::PermissionsExt;

use super::*;

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn credentials_are_private_and_never_overwritten() {
    let made = Made::new();
    made.fleet().issue_certificate("node", Role::Agent).unwrap();
    for name in ["authority/ca.key", "advisor/tls.key", "admin/token", "node/tls.key"] {
        let folder = made.at(name).parent().unwrap().to_owned();
        assert_eq!((mode(folder), mode(made.at(name))), (0o700, 0o600), "{name}");
    }
    let lines = made.read("advisor/tokens");
    assert!(!lines.contains(&made.token("admin")));
    fs::remove_dir_all(made.at("node")).unwrap();
    for name in ["admin", "node", "advisor", "authority"] {
        assert!(made.fleet().issue_token(name, Role::Read).is_err(), "{name}");
    }
    fs::remove_dir_all(made.at("authority")).unwrap();
    says(issue::create(made.0.path(), &[]).err().unwrap().to_string(), "never overwritten");
    assert!(!made.at("authority").exists() && made.read("advisor/tokens") == lines);
}

#[test]
fn edits_made_at_once_are_all_kept_with_the_comments_and_the_mode_of_the_file() {
    let made = &Made::new();
    let path = made.at("advisor/tokens");
    fs::write(&path, made.read("advisor/tokens") + "# no line end").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    std::thread::scope(|scope| {
        for node in 0..8 {
            scope
                .spawn(move || made.fleet().issue_token(&format!("n{node}"), Role::Agent).unwrap());
        }
    });
    made.fleet().revoke("agent").unwrap();
    let text = made.read("advisor/tokens");
    assert_eq!((tokens::parse(&path, &text).unwrap().len(), mode(path)), (10, 0o640));
    says(text, "# no line end\n");
    says(made.fleet().revoke("agent").unwrap_err().to_string(), "no token of that name");
}

#[test]
fn a_certificate_from_elsewhere_is_revoked_by_its_file() {
    let (made, other) = (Made::new(), Made::new());
    other.fleet().issue_certificate("node", Role::Agent).unwrap();
    fs::copy(other.at("authority/ca.crt"), made.at("advisor/clients.crt")).unwrap();
    made.fleet().issue_certificate("own", Role::Agent).unwrap();
    let push = |chain: Vec<_>| verdict(&made.gate(), Some(&chain), &call(PUSH, &[]));
    says(push(other.chain("node")), "admitted");
    let wrong_file = made.fleet().revoke_file("node", &other.at("node/ca.crt"));
    says(wrong_file.err().unwrap().to_string(), "no client's");
    for _twice in 0..2 {
        made.fleet().revoke_file("admin", &other.at("node/tls.crt")).unwrap();
    }
    says(made.read("advisor/tokens"), "\nadmin ");
    says(push(other.chain("node")), "was revoked");
    says(push(made.chain("own")), "admitted");
}

#[test]
fn the_authority_is_listed_once_however_it_was_saved_and_never_in_a_damaged_file() {
    let made = Made::new();
    let (path, own) = (made.at("advisor/clients.crt"), made.read("authority/ca.crt"));
    let is_added = |name| made.fleet().issue_certificate(name, Role::Agent).map(|it| it.1);
    fs::write(&path, own.replace('\n', "\r\n")).unwrap();
    assert!(!is_added("first").unwrap());
    fs::write(&path, &own[..150]).unwrap();
    says(is_added("second").unwrap_err().to_string(), "clients.crt is a damaged");
    fs::write(&path, "").unwrap();
    assert!(is_added("second").unwrap());
}

#[test]
fn renewing_keeps_the_names_unless_given_others() {
    let made = Made::new();
    let hosts = |given: &[String]| made.fleet().renew(given).unwrap().hosts.join(" ");
    assert_eq!(hosts(&[]), "advisor.example localhost 127.0.0.1 ::1");
    assert_eq!(hosts(&["10.0.0.9".into()]), "10.0.0.9 localhost 127.0.0.1 ::1");
}
