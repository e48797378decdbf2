use super::*;

#[test]
fn without_credentials_only_names_that_no_stranger_controls_are_answered() {
    let config =
        AdvisorConfig { allowed_hosts: vec!["proxy.example".into()], ..Default::default() };
    let listen = ([0, 0, 0, 0], 0).into();
    let network = gate(AdvisorConfig { listen, insecure_plaintext: true, ..config.clone() });
    let loopback = gate(config);
    for (host, on_loopback, on_network) in [
        ("127.0.0.1:7457", true, true),
        ("[::1]:7457", true, true),
        ("LocalHost.:80", true, true),
        ("Proxy.example", true, true),
        ("advisor:7457", false, true),
        ("perstep.perstep.svc.cluster.local", false, true),
        ("other.example:7457", false, false),
        ("localhost.other.example", false, false),
        ("127.0.0.1.other.example", false, false),
        ("a.proxy.example", false, false),
    ] {
        let url = format!("http://{host}/metrics");
        let mut disguised = call(&url, &[]);
        *disguised.method_mut() = Method::GET;
        for request in [page("/", &[("host", host)]), page(&url, &[]), disguised] {
            for (gate, admitted) in [(&loopback, on_loopback), (&network, on_network)] {
                let expected = if admitted { "admitted" } else { "allowed_hosts" };
                says(format!("{host}: {}", verdict(gate, None, &request)), expected);
            }
        }
        says(verdict(&loopback, None, &call(&format!("http://{host}{PUSH}"), &[])), "admitted");
    }
    says(verdict(&network, None, &page("/", &[("host", "not a name")])), "allowed_hosts");
}

#[test]
fn another_site_may_link_to_a_page_and_do_nothing_else_even_with_ambient_credentials() {
    let made = Made::new();
    made.fleet().issue_certificate("viewer", Role::Admin).unwrap();
    let chain = made.chain("viewer");
    for (gate, tls) in [(gate(AdvisorConfig::default()), None), (made.gate(), Some(&chain[..]))] {
        for (site, mode, dest, expected) in [
            ("none", "navigate", "document", "admitted"),
            ("same-origin", "no-cors", "style", "admitted"),
            ("cross-site", "navigate", "document", "admitted"),
            ("cross-site", "navigate", "iframe", "other sites"),
            ("cross-site", "navigate", "object", "other sites"),
            ("cross-site", "no-cors", "script", "other sites"),
            ("same-site", "cors", "empty", "other sites"),
        ] {
            let headers =
                [("sec-fetch-site", site), ("sec-fetch-mode", mode), ("sec-fetch-dest", dest)];
            says(verdict(&gate, tls, &page("/", &headers)), expected);
        }
        for (origin, expected) in [
            ("http://localhost:7457", "admitted"),
            ("http://localhost:3000", "other sites"),
            ("null", "other sites"),
        ] {
            let headers = [("host", "localhost:7457"), ("origin", origin)];
            says(verdict(&gate, tls, &page("/", &headers)), expected);
            says(verdict(&gate, tls, &call(PUSH, &headers)), "other sites");
        }
    }
}
