//! The server's edges, through `--standalone`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::prelude::*;
use crate::support::pki::{self, Authority};
use crate::support::process::Folder;
use crate::support::replica::Standalone;

type Connection = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

fn connect(server: &Standalone) -> Connection {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(server.ca().as_bytes()).unwrap()).unwrap();
    let builder =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect(server.replica.address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    Connection::new(
        rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(),
        socket,
    )
}

fn send(connection: &mut Connection, announced: usize, body: &str) {
    write!(connection, "POST /validate HTTP/1.1\r\nHost: x\r\nContent-Length: {announced}\r\n\r\n{body}")
        .unwrap();
}

fn reply(connection: &mut impl Read) -> String {
    let mut buffer = [0; 4096];
    let read = connection.read(&mut buffer);
    assert!(
        !read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        "the server hangs"
    );
    String::from_utf8_lossy(&buffer[..read.unwrap_or(0)]).into_owned()
}

fn creating(object: Value) -> Value {
    review(None, Some(&object.set("metadata/namespace", "team-a")), ADOPTER)
}

#[test]
fn the_printed_curl_line_gets_a_real_answer() {
    let server = Standalone::start(&[project("examples/manifests").to_str().unwrap()]);
    let log = server.replica.process.log();
    let line = log.lines().find(|line| line.starts_with("curl ")).unwrap();
    let run = Run::of(
        Command::new("sh").current_dir(server.folder.path()).env("NO_PROXY", "*").args(["-c", line]),
        b"",
    );
    assert!(
        run.ok().json().text("response/status/message").ends_with("did you mean \"retain\"? [invalid-value]")
    );
    assert!(server.replica.address.ip().is_loopback() && server.replica.admin.ip().is_loopback());

    let patch = server.answer("/mutate", &creating(provisioner("a")));
    let patch =
        base64::Engine::decode(&base64::engine::general_purpose::STANDARD, patch.text("patch")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&patch).unwrap()[0]["value"][DELETION], "retain");
    let adoption = server
        .answer("/validate", &creating(provisioner("a").with(ADOPT, NOBODYS_ID).with(DELETION, "delete")));
    assert_eq!(
        (&adoption["status"]["code"], adoption.text("auditAnnotations/codes")),
        (&json!(503), "unavailable")
    );
}

#[test]
fn start_up_stops_with_the_cause() {
    let folder = Folder::new();
    folder.write("bad.yaml", "defaults: {deletionPolicy: Retain}");
    folder.write(
        "ca.yaml",
        "deployments: {prod: {url: 'https://127.0.0.1', tokenFile: t, caFile: absent.crt}}",
    );
    let start = |arguments: &[&str]| Run::of(&mut Standalone::command(&folder, arguments), b"");
    start(&["--config=bad.yaml"]).exits(2).says("bad.yaml: defaults.deletionPolicy").says("`retain`");
    start(&["--config=ca.yaml"]).exits(2).says("ca.yaml: deployments.prod: caFile").says("PEM");
    start(&["--tls-cert=bad.yaml", "--tls-key=bad.yaml"]).exits(2).says("not in PEM");
    start(&["absent.yaml"]).exits(2).says("absent.yaml");
    let mut public = Command::new(crate::support::built(NAME));
    Run::of(public.args(["serve", "--standalone", "--listen=0.0.0.0:0"]), b"").exits(2).says("loopback only");
}

#[test]
fn a_body_that_is_no_review_gets_400_and_the_cause_and_is_not_logged() {
    let server = Standalone::start(&[]);
    let good = creating(provisioner("a"));
    let nested =
        |depth| good.to_string().replace("\"coder\"", &format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    let cases = [
        (String::new(), "EOF"),
        ("{\"kind\": \"AdmissionReview\"}".into(), "missing field"),
        (good.clone().set("apiVersion", "v1").to_string(), "it is a"),
        (good.clone().set("request/uid", "").to_string(), "uid"),
        (good.clone().set("request/object", Value::Null).to_string(), "request.object"),
        (good.clone().set("request/operation", "UPDATE").to_string(), "request.oldObject"),
        (good.clone().set("request/object/metadata", "private".repeat(9999)).to_string(), "line 1"),
        (nested(20_000), "nested"),
    ];
    for (body, cause) in cases {
        let (status, text) = server.post("/validate", body);
        assert!(status == 400 && text.contains(cause) && text.len() < 500, "{status} {text}");
    }
    assert_eq!(server.post("/validate", vec![0xff]).0, 400);
    assert_eq!(server.post("/validate", nested(9_990)).0, 200);
    assert_eq!(server.post("/other", "").0, 404);
    server.answer(
        "/validate",
        &creating(provisioner("line\nbreak"))
            .set("request/kind/kind", "Endless1")
            .set("request/resource/resource", "x"),
    );
    eventually("the decision is logged", || server.replica.process.log().contains(r#"name="line\nbreak""#));
    assert!(
        !server.replica.process.log().contains("private")
            && !server.replica.admin_page("/metrics").1.contains("Endless1")
    );
    assert_eq!(server.replica.metric("refusals_total", &["malformed"]), 9.0);
}

#[test]
fn a_body_may_have_7_mib_and_no_more() {
    let server = Standalone::start(&[]);
    let sized = |size: usize| {
        let body = creating(provisioner("a")).to_string();
        " ".repeat(size - body.len()) + &body
    };
    assert!(
        at_once(8, |_| server.post("/validate", sized(7 << 20)).0)
            .iter()
            .all(|status| [200, 503].contains(status))
    );
    assert_eq!(server.post("/validate", sized(7 << 20)).0, 200);
    let too_large = (413, "the body is larger than 7 MiB\n".to_owned());
    assert_eq!(server.post("/validate", sized((7 << 20) + 1)), too_large);
    assert_eq!(
        server.post("/validate", reqwest::blocking::Body::new(std::io::Cursor::new(sized(8 << 20)))),
        too_large
    );
}

#[test]
fn slow_clients_are_cut_off_and_large_ones_wait_for_room_while_small_ones_pass() {
    let server = Standalone::start(&[]);
    let (mut silent, mut half_head) = (TcpStream::connect(server.replica.address).unwrap(), connect(&server));
    silent.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    half_head.write_all(b"POST /validate HT").unwrap();
    let mut large: Vec<Connection> = (0..4).map(|_| connect(&server)).collect();
    large.iter_mut().for_each(|connection| send(connection, 7 << 20, "{"));
    assert_eq!(server.answer("/validate", &creating(provisioner("a")))["allowed"], true);
    let mut statuses: Vec<String> =
        large.iter_mut().map(|connection| reply(connection)[9..12].to_owned()).collect();
    statuses.sort();
    assert_eq!(statuses, ["408", "408", "408", "503"]);
    assert_eq!((reply(&mut silent), reply(&mut half_head)), (String::new(), String::new()));
    assert_eq!(server.replica.metric("refusals_total", &["slow-client"]), 5.0);
}

#[test]
fn requests_in_flight_and_connections_are_limited() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let server = Standalone::start(&[]);
    let mut connections: Vec<Connection> = (0..1000)
        .map(|_| {
            let mut connection = connect(&server);
            connection.conn.complete_io(&mut connection.sock).unwrap();
            connection
        })
        .collect();
    assert_eq!(reply(&mut TcpStream::connect(server.replica.address).unwrap()), "");
    assert_eq!(server.replica.metric("refusals_total", &["too-many-connections"]), 1.0);
    connections.truncate(520);
    connections.iter_mut().for_each(|connection| send(connection, 2, "{"));
    let refused = connections
        .iter_mut()
        .map(reply)
        .filter(|reply| reply.contains("503") && reply.contains("in flight"))
        .count();
    assert_eq!(refused, 8);
    assert_eq!(server.answer("/validate", &creating(provisioner("a")))["allowed"], true);
}

/// The short wait outlasts the timeouts for slow clients. A unit test makes the long one on a paused clock.
#[test]
fn an_idle_connection_still_works() {
    let server = Standalone::start(&[]);
    let (mut connection, body) = (connect(&server), creating(provisioner("a")).to_string());
    for idle in [0, quick_or_soak(6, 91) as u64] {
        std::thread::sleep(Duration::from_secs(idle));
        send(&mut connection, body.len(), &body);
        assert!(reply(&mut connection).contains("\"allowed\":true"));
    }
}

#[test]
fn on_sigterm_it_turns_unready_asks_callers_to_reconnect_and_finishes_its_requests() {
    let mut server = Standalone::start(&["--shutdown-delay=2s"]);
    let (mut pooled, mut under_way, body) =
        (connect(&server), connect(&server), creating(provisioner("a")).to_string());
    send(&mut under_way, body.len(), &body[..10]);
    server.replica.process.signal(rustix::process::Signal::TERM);
    eventually("it is unready", || server.replica.admin_page("/readyz").0 == 503);
    send(&mut pooled, body.len(), &body);
    let answer = reply(&mut pooled);
    assert!(answer.contains("connection: close") && answer.contains("\"allowed\":true"), "{answer}");
    eventually("it stops accepting", || TcpStream::connect(server.replica.address).is_err());
    under_way.write_all(&body.as_bytes()[10..]).unwrap();
    assert!(reply(&mut under_way).contains("\"allowed\":true") && server.replica.process.wait().success());
}

#[test]
fn client_certificates_can_be_required() {
    let (folder, trusted) = (Folder::new(), Authority::new());
    let server = Standalone::start(&["--client-ca", folder.write("ca.crt", trusted.pem()).to_str().unwrap()]);
    let gets_through = |authority: Option<&Authority>| {
        let identity = authority
            .map(Authority::leaf)
            .map(|(certificate, key)| reqwest::Identity::from_pem((certificate + &key).as_bytes()).unwrap());
        let client = identity
            .into_iter()
            .fold(pki::client(&server.ca()), |client, identity| client.identity(identity));
        client.build().unwrap().get(format!("https://{}/", server.replica.address)).send().is_ok()
    };
    assert_eq!([Some(&trusted), Some(&Authority::new()), None].map(gets_through), [true, false, false]);
}
