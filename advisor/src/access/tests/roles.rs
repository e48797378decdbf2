use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

type Make = fn(&str, &[(&str, &str)]) -> Request;

#[test]
fn each_role_reaches_its_own_paths_and_only_admin_the_unknown_ones() {
    let made = Made::new();
    for role in Role::ALL {
        made.fleet().issue_certificate(&format!("{role}-2"), role).unwrap();
    }
    let gate = made.gate();
    let paths: [(Make, &str, &str); 14] = [
        (call, PUSH, "agent"),
        (call, "/perstep.v1.QueryService/ListJobs", "read"),
        (call, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "read"),
        (call, "/grpc.health.v1.Health/Watch", "read"),
        (call, "/perstep.v1.DecisionService/DismissRecommendation", "admin"),
        (call, "/perstep.v1.IngestService/Later", "admin"),
        (call, "/grpc.health.v1.Health/Check/../../metrics", "read"),
        (call, "/metrics", "admin"),
        (page, "/", "read"),
        (page, "/metrics", "read"),
        (page, "/reports/current.csv", "read"),
        (page, "/assets/style.css", "read"),
        (page, "/grpc.health.v1.Health/Check", "read"),
        (page, "/favicon.ico", "read"),
    ];
    for (make, path, needed) in paths {
        let refused = format!("this needs the {needed} role");
        says(verdict(&gate, Some(&[]), &make(path, &[])), &refused);
        for role in ["agent", "read", "admin"] {
            let expected = if role == needed || role == "admin" { "admitted" } else { &refused };
            let bearer = format!("Bearer {}", made.token(role));
            says(verdict(&gate, Some(&[]), &make(path, &[("authorization", &bearer)])), expected);
            says(
                verdict(&gate, Some(&made.chain(&format!("{role}-2"))), &make(path, &[])),
                expected,
            );
        }
    }
}

#[test]
fn only_a_whole_known_token_counts_and_basic_only_for_pages() {
    let made = Made::new();
    let (gate, token) = (made.gate(), made.token("admin"));
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{token}")));
    let ask = |make: Make, path, value: &str| {
        verdict(&gate, Some(&[]), &make(path, &[("authorization", value)]))
    };
    says(ask(page, "/", &basic), "admitted");
    says(ask(page, "/", &format!("bearer  {token}")), "admitted");
    says(ask(call, PUSH, &basic), "no credentials");
    for wrong in [&token[1..], &hex::encode(tokens::digest(&token))] {
        says(ask(page, "/", &format!("Bearer {wrong}")), "unknown");
    }
    for malformed in ["Bearer ", "Basic !", "Basic Og==", &token] {
        says(ask(page, "/", malformed), "no credentials");
    }
}

#[test]
fn a_certificate_counts_only_as_a_client_of_a_listed_authority() {
    let (made, other) = (Made::new(), Made::new());
    made.fleet().issue_certificate("own", Role::Admin).unwrap();
    other.fleet().issue_certificate("foreign", Role::Admin).unwrap();
    for chain in [other.chain("foreign"), made.chain("advisor")] {
        says(verdict(&made.gate(), Some(&chain), &page("/", &[])), "not trusted");
    }
}

#[test]
fn plaintext_gets_only_the_health_check_unless_tls_is_turned_off() {
    let made = Made::new();
    let bearer = format!("Bearer {}", made.token("agent"));
    let push = call(PUSH, &[("authorization", &bearer)]);
    says(verdict(&made.gate(), None, &push), "https://");
    says(verdict(&made.gate(), None, &call("/grpc.health.v1.Health/Check", &[])), "admitted");

    fs::remove_file(made.at("advisor/tls.key")).unwrap();
    let credentials = Some(made.at("advisor"));
    let proxied =
        gate(AdvisorConfig { credentials, insecure_plaintext: true, ..Default::default() });
    says(verdict(&proxied, None, &push), "admitted");
    says(verdict(&proxied, None, &call(PUSH, &[])), "no credentials");
}
