//! Reviews a second on one core, with h2load on another.

use std::time::Duration;

use base64::Engine;
use serde_json::Value;

use crate::rivals::{Running, Server, certificate_folder, on_core};
use crate::support::objects::{DELETION, Manifest, RECONCILE};
use crate::support::pki::{self, Authority};
use crate::support::process::Folder;
use crate::support::run::Run;
use crate::support::tool;
use crate::{Samples, plot, reviews, table};

const SERVERS: [Server; 3] = [Server::Opa, Server::Echo, Server::Product];
const SIZES: [(&str, usize); 2] = [("2.5 kB", 2_500), ("99 kB", 99_000)];
const ROUNDS: usize = 7;
const SECONDS: u32 = 5;

pub fn run() {
    let authority = Authority::new();
    let (folder, reviews) = (certificate_folder(&authority), SIZES.map(|(_, bytes)| reviews::of_size(bytes)));
    let mut results: [[Vec<Samples>; 2]; 3] = Default::default();
    let mut peaks = [0.0_f64; 3];
    // In turn and in several rounds, so that a slow minute does not fall on one server.
    for _ in 0..ROUNDS {
        for (position, server) in SERVERS.into_iter().enumerate() {
            let running = server.start(&folder, Some("0"));
            for (size, review) in reviews.iter().enumerate() {
                check_answers(server, &running, &authority, review);
                results[position][size].push(load(server, &running, &folder, review));
            }
            peaks[position] = peaks[position].max(running.process.peak_memory().unwrap());
        }
    }

    table("Review | Server | A second | Against OPA | p50 | p99");
    let mut bars = Vec::new();
    for (size, (label, _)) in SIZES.into_iter().enumerate() {
        let mut opa = None;
        for (server, rounds) in SERVERS.into_iter().zip(&mut results) {
            rounds[size].sort_by_key(|samples| samples.0.len());
            let median = &mut rounds[size][ROUNDS / 2];
            let rate = median.0.len() as f64 / f64::from(SECONDS);
            let ratio = rate / *opa.get_or_insert(rate);
            println!("| {label} | {} | {rate:.0} | {ratio:.1}x | {} |", server.name(), median.cells());
            bars.push((format!("{label}, {}", server.name()), ratio, server == Server::Product));
        }
    }
    println!();
    table("Server | Peak memory | Against OPA");
    for (server, peak) in SERVERS.into_iter().zip(peaks) {
        println!("| {} | {peak:.0} MiB | {:.2}x |", server.name(), peak / peaks[0]);
    }
    plot::write("Reviews a second, as a multiple of OPA's", &bars);
}

fn check_answers(server: Server, running: &Running, authority: &Authority, review: &Value) {
    let client = pki::client(&authority.pem()).build().unwrap();
    let ask = |hook: &str, review: &Value| {
        let request =
            client.post(format!("https://127.0.0.1:{}{}", running.port, server.path(hook))).json(review);
        request.send().unwrap().json::<Value>().unwrap()["response"].take()
    };
    let response = ask("mutate", review);
    assert!(response["uid"] == review["request"]["uid"] && response["allowed"] == true, "{response}");
    if server == Server::Echo {
        return;
    }
    let (patch, mut object) = (
        base64::engine::general_purpose::STANDARD.decode(response.text("patch")).unwrap(),
        review["request"]["object"].clone(),
    );
    json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
    assert_eq!(object.stamps(), "delete/default manage/default");
    for (key, value, code) in [(DELETION, "Retain", "[invalid-value]"), (RECONCILE, "observe", "[conflict]")]
    {
        let response =
            ask("validate", &review.clone().set("request/object", object.clone().with(key, value)));
        assert!(response.text("status/message").contains(code), "{response}");
    }
}

fn load(server: Server, running: &Running, folder: &Folder, review: &Value) -> Samples {
    folder.write("review.json", review.to_string());
    let log = folder.write("requests.tsv", "");
    let mut h2load = on_core(Some("1"), &tool("h2load"));
    h2load.current_dir(folder.path()).args([
        "--h1",
        "--clients=32",
        "--warm-up-time=1",
        "--data=review.json",
        "--log-file=requests.tsv",
    ]);
    h2load.args(["--header=Content-Type: application/json", &format!("--duration={SECONDS}")]);
    Run::of(h2load.arg(format!("https://127.0.0.1:{}{}", running.port, server.path("mutate"))), b"")
        .ok()
        .says(" 0 failed, 0 errored");
    let sample = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        [_, "200", micros] => Duration::from_micros(micros.parse().unwrap()),
        _ => panic!("{} answered {line}", server.name()),
    };
    Samples(std::fs::read_to_string(log).unwrap().lines().map(sample).collect())
}
