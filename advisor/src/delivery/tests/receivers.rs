//! A webhook receiver and a real mail server, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Writes a new authority as `ca.pem`, and its certificate for loopback with the key as `server.pem`.
pub fn certify(folder: &Path) -> ServerConfig {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let server = server.signed_by(&key, &authority).unwrap();
    fs::write(folder.join("ca.pem"), authority.pem()).unwrap();
    fs::write(folder.join("server.pem"), server.pem() + &key.serialize_pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but is small")]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    config.with_single_cert(vec![server.der().clone()], key).unwrap()
}

#[derive(Default)]
struct Posts {
    /// The status and body to answer with. Absent means that posts are accepted.
    refusal: Option<(u16, &'static str)>,
    accepted: Vec<Value>,
}

pub struct Hook {
    pub url: String,
    posts: Arc<Mutex<Posts>>,
}

impl Hook {
    pub fn start(tls: Option<ServerConfig>) -> Self {
        let (listener, posts) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/services/SECRET", listener.local_addr().unwrap());
        let (hook, tls) = (Self { url, posts: Arc::clone(&posts) }, tls.map(Arc::new));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => answer(StreamOwned::new(tls, stream), &posts),
                    None => answer(stream, &posts),
                };
            }
        });
        hook
    }

    pub fn setting(&self) -> String {
        format!("webhook = {{ url = '{}' }}\n", self.url)
    }

    pub fn refuse(&self, refusal: Option<(u16, &'static str)>) {
        self.posts.lock().unwrap().refusal = refusal;
    }

    /// No post is answered until this is dropped.
    pub fn stall(&self) -> impl Sized + use<'_> {
        self.posts.lock().unwrap()
    }

    pub fn texts(&self) -> Vec<String> {
        let text = |post: &Value| post["text"].as_str().unwrap().to_owned();
        self.posts.lock().unwrap().accepted.iter().map(text).collect()
    }
}

fn answer(stream: impl Read + Write, posts: &Mutex<Posts>) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    assert!(head.starts_with("post /services/secret ") && head.contains("type: application/json"));
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body)?;
    let mut posts = posts.lock().unwrap();
    let (status, words) = posts.refusal.unwrap_or((200, "ok"));
    if status == 200 {
        posts.accepted.push(serde_json::from_slice(&body)?);
    }
    let length = words.len();
    let head = format!("HTTP/1.1 {status} -\r\nlocation: /moved\r\ncontent-length: {length}");
    stream.get_mut().write_all(format!("{head}\r\n\r\n{words}").as_bytes())?;
    stream.get_mut().flush()
}

/// `tests/smtp/server.py`, with its files in a folder.
pub struct MailServer {
    pub port: u16,
    folder: PathBuf,
    child: Child,
}

impl MailServer {
    pub fn start(security: &str, folder: &Path) -> Self {
        certify(folder);
        fs::write(folder.join("expected"), "pass word").unwrap();
        fs::write(folder.join("password"), "pass word\n").unwrap();
        let mut python = Command::new(env::var("PERSTEP_TEST_PYTHON").unwrap());
        python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/smtp/server.py"), security]);
        python.arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, mut port) = (python.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut port).unwrap();
        Self { port: port.trim().parse().unwrap(), folder: folder.into(), child }
    }

    pub fn setting(&self, security: &str) -> String {
        let login = "username = 'perstep'\npassword_file = 'password'\n";
        format!(
            "[report.smtp]\nhost = '127.0.0.1'\nport = {}\nsecurity = '{security}'\n\
             from = 'perstep <perstep@example.com>'\n{}",
            self.port,
            if security == "plaintext" { "" } else { login }
        )
    }

    pub fn refuse(&self, recipient: &str) {
        fs::write(self.folder.join("refused"), recipient).unwrap();
    }

    pub fn inbox(&self, recipient: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.join("mail.jsonl")).unwrap_or_default();
        let all = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|mail| mail["recipients"] == serde_json::json!([recipient])).collect()
    }
}

impl Drop for MailServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
