//! One running `coder-lifecycle serve`.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use super::objects::Manifest;
use super::process::{Folder, Process};
use super::{eventually, pki, unique};

pub struct Replica {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
}

impl Replica {
    /// Learns its ports from its log, in either format. It may not be ready yet.
    pub fn spawn(command: &mut Command, folder: &Folder) -> Self {
        let mut process = Process::spawn(command, folder.join(&(unique("replica") + ".log")));
        eventually("the replica listens", || {
            process.assert_running();
            process.log().contains("admin_address")
        });
        let log = process.log();
        let line = log.lines().find(|line| line.contains("admin_address")).unwrap();
        let mut addresses = line.split(['"', ' ', '=']).filter_map(|word| word.parse().ok());
        Self { address: addresses.next().unwrap(), admin: addresses.next().unwrap(), process }
    }

    pub fn admin_page(&self, path: &str) -> (u16, String) {
        let client = pki::client("").build().unwrap();
        let response = client.get(format!("http://{}{path}", self.admin)).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn wait_until_ready(&self) {
        eventually("the replica is ready", || self.admin_page("/readyz").0 == 200);
    }

    /// The sum of the samples that have this name and all these labels.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (name, page) = (format!("coder_lifecycle_{name}"), self.admin_page("/metrics").1);
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(&name) && labels.iter().all(|it| line.contains(it))
        };
        page.lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Its JSON log lines with this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.process.log();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|it| it.text("message") == message)
            .collect()
    }
}

/// `serve --standalone` in a folder of its own.
pub struct Standalone {
    pub replica: Replica,
    pub http: reqwest::blocking::Client,
    pub folder: Folder,
}

impl Standalone {
    pub fn command(folder: &Folder, arguments: &[&str]) -> Command {
        let mut command = Command::new(super::built("coder-lifecycle"));
        command
            .current_dir(folder.path())
            .args(["serve", "--listen=:0", "--admin-listen=:0", "--standalone"])
            .args(arguments);
        command
    }

    pub fn start(arguments: &[&str]) -> Self {
        let folder = Folder::new();
        let replica = Replica::spawn(&mut Self::command(&folder, arguments), &folder);
        let ca = std::fs::read_to_string(folder.join("certs/standalone-ca.crt")).unwrap();
        Self { replica, http: pki::client(&ca).build().unwrap(), folder }
    }

    pub fn ca(&self) -> String {
        std::fs::read_to_string(self.folder.join("certs/standalone-ca.crt")).unwrap()
    }

    pub fn try_post(
        &self,
        path: &str,
        body: impl Into<reqwest::blocking::Body>,
    ) -> reqwest::Result<(u16, String)> {
        let response = self.http.post(format!("https://{}{path}", self.replica.address)).body(body).send()?;
        Ok((response.status().as_u16(), response.text()?))
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::blocking::Body>) -> (u16, String) {
        self.try_post(path, body).unwrap()
    }

    pub fn answer(&self, path: &str, review: &Value) -> Value {
        let (status, body) = self.post(path, review.to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["response"].take()
    }
}
