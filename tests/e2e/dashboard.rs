//! The dashboard over plain HTTP, on the port that also carries gRPC.

use std::io::{Read, Write};
use std::net::TcpStream;

use fake_nvml::{FakeNvml, Script};
use rustix::process::Signal;
use tonic::Code;
use tonic::transport::Endpoint;

use crate::rig::*;

const PAGES: [&str; 9] = [
    "/",
    "/jobs",
    "/recommendations",
    "/recommendations/outcomes",
    "/recommendations/hidden",
    "/recommendations/none",
    "/nodes",
    "/reports",
    "/reports/current",
];

/// The status, and the whole answer with its headers.
fn ask(advisor: &Advisor, line: &str, rest: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(&advisor.address).unwrap();
    write!(stream, "{line} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n{rest}", advisor.address)
        .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

fn get(advisor: &Advisor, path: &str) -> (u16, String) {
    ask(advisor, &format!("GET {path}"), "\r\n")
}

#[test]
fn a_fresh_advisor_serves_every_page_and_says_how_to_add_a_node() {
    let advisor = Advisor::start("");
    assert_eq!(
        advisor.process.line_after("dashboard is at "),
        format!("http://{}/", advisor.address)
    );
    for path in PAGES {
        let (status, page) = get(&advisor, path);
        assert_eq!(status, 200, "{page}");
        assert!(
            page.contains("content-security-policy: default-src 'none'")
                && page.contains("nosniff")
        );
        assert!(!page.contains("$0") && !page.contains("SIMULATED"), "{page}");
    }
    assert!(
        get(&advisor, "/")
            .1
            .contains(&format!("perstep-agent --advisor http://{}", advisor.address))
    );
}

#[test]
fn a_bad_address_gets_a_page_that_names_the_fault() {
    let advisor = Advisor::start("");
    for (path, status, fault) in [
        ("/nowhere", 404, "no page at this address"),
        ("/nodes/abcdef", 404, "No node has the id"),
        ("/reports/2020-01-06", 404, "No stored report"),
        ("/reports/current.pdf", 404, "ends in .html"),
        ("/nodes/%ff", 400, "UTF-8"),
        ("/?since=soon", 400, "give a span"),
        ("/?since=2999-01-01", 400, "in the past"),
        ("/jobs?sort=colour", 400, "give one of name"),
        ("/jobs?page=0", 400, "page"),
    ] {
        let (given, page) = get(&advisor, path);
        assert!(given == status && page.contains(fault) && page.contains("<h1>"), "{path}: {page}");
    }
}

#[test]
fn a_node_named_like_a_script_stays_text_and_its_job_is_found_by_search() {
    const NAME: &str = "<script>alert(1)</script>";
    let advisor = Advisor::start("");
    let trainer = Process::trainer(advisor.folder.path());
    let nvml = FakeNvml::new(&Script::new([training_gpu(0, trainer.pid())]));
    let _agent = advisor.agent(NAME, &nvml, &[]);
    let id =
        wait_for("the job", || Some(advisor.ask(&["jobs"])["jobs"][0]["id"].as_str()?.to_owned()));
    let node =
        format!("/nodes/{}", advisor.ask(&["nodes"])["nodes"][0]["info"]["id"].as_str().unwrap());
    let search = "/jobs?q=%3Cscript%3Ealert";
    for path in PAGES.into_iter().chain([search, &node, "/?since=%3Cscript%3E"]) {
        let page = get(&advisor, path).1;
        assert!(page.contains("<h1>") && !page.contains("<script"), "{path}: {page}");
    }
    assert!(get(&advisor, &node).1.contains("<h1>&lt;script&gt;alert(1)&lt;/script&gt;</h1>"));
    assert!(get(&advisor, "/nodes").1.contains(&node));
    assert!(get(&advisor, search).1.contains(&format!("/jobs/{id}")));
    assert!(!get(&advisor, "/jobs?q=another-job").1.contains(&id));
}

#[test]
fn nodes_of_one_name_are_told_apart_and_each_leads_to_its_own_jobs() {
    let (advisor, folders) = (Advisor::start(""), [0, 1].map(|_| tempfile::tempdir().unwrap()));
    let _running = [0, 1].map(|number| {
        let folder = folders[number as usize].path();
        let trainer = Process::trainer(folder);
        let nvml = FakeNvml::new(&Script::new([training_gpu(number, trainer.pid())]));
        let mut agent = binary("perstep-agent");
        agent.args(["--advisor", &advisor.address, "--node", "twin", "--state-dir"]).arg(folder);
        (Process::start(agent.envs(nvml.env())), nvml, trainer)
    });
    wait_for("both jobs", || (items(&advisor.ask(&["jobs"])["jobs"]).len() == 2).then_some(()));
    let nodes = advisor.ask(&["nodes"]);
    let lists = [0, 1].map(|at| {
        let id = nodes["nodes"][at]["info"]["id"].as_str().unwrap();
        let (name, link) = (format!("twin@{}", &id[..8]), format!("/jobs?node={id}"));
        let page = get(&advisor, &format!("/nodes/{id}")).1;
        assert!(page.contains(&format!("<h1>{name}</h1>")) && page.contains(&link), "{page}");
        let list = get(&advisor, &link).1;
        assert!(list.contains(&format!("1 job on {name}")), "{list}");
        list.split("href=\"/jobs/").nth(1).unwrap().split('"').next().unwrap().to_owned()
    });
    assert_ne!(lists[0], lists[1]);
}

#[test]
fn a_form_posted_by_a_browser_does_not_reach_the_api() {
    let advisor = Advisor::start("");
    for kind in ["text/plain", "application/grpc"] {
        let empty_call = format!("content-type: {kind}\r\ncontent-length: 5\r\n\r\n\0\0\0\0\0");
        let (status, answer) =
            ask(&advisor, "POST /perstep.v1.QueryService/ListExemptions", &empty_call);
        assert_eq!(status, 404, "{answer}");
    }
}

#[tokio::test]
async fn an_unknown_grpc_method_is_unimplemented() {
    let advisor = Advisor::start("");
    let endpoint = Endpoint::from_shared(format!("http://{}", advisor.address)).unwrap();
    let mut client = tonic::client::Grpc::new(endpoint.connect().await.unwrap());
    for path in ["/perstep.v9.Later/Call", "/perstep.v1.QueryService/Later"] {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let status =
            client.unary(tonic::Request::new(()), path.parse().unwrap(), codec).await.unwrap_err();
        // A client reads a bare 404 as UNIMPLEMENTED too, and then says so in the message.
        assert_eq!((status.code(), status.message()), (Code::Unimplemented, ""), "{path}");
    }
}

#[test]
fn an_idle_browser_does_not_keep_the_advisor_from_stopping() {
    let mut advisor = Advisor::start("");
    let _idle = TcpStream::connect(&advisor.address).unwrap();
    assert_eq!(get(&advisor, "/assets/style.css").0, 200);
    assert!(advisor.process.end_with(Signal::TERM).success());
}
