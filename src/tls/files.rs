//! A serving certificate that is read from files: either the user's own, or the one that `--standalone` generates.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;

use super::{Pair, Serving, issue};

pub const STANDALONE_CA: &str = "certs/standalone-ca.crt";

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    /// Generates a certificate for loopback in `certs/`, unless one is already there and not yet due for renewal.
    pub fn standalone() -> anyhow::Result<Self> {
        let files = Self { certificate: "certs/standalone.crt".into(), key: "certs/standalone.key".into() };
        let (now, year) = (Timestamp::now(), Duration::from_secs(365 * 24 * 3600));
        if Path::new(STANDALONE_CA).exists()
            && files.read().is_ok_and(|pair| !issue::is_due(&pair.certificate, now))
        {
            return Ok(files);
        }
        let authority = issue::authority(now, year)?;
        let leaf = issue::leaf(&authority, &["localhost", "127.0.0.1", "::1"].map(String::from), now, year)?;
        let write = |path: &Path, content: &str| {
            std::fs::create_dir_all("certs")?;
            // A temporary file is created readable only by its owner, which keeps the key private.
            let mut file = tempfile::NamedTempFile::new_in("certs")?;
            file.write_all(content.as_bytes())?;
            anyhow::Ok(file.persist(path).map(drop)?)
        };
        [
            (Path::new(STANDALONE_CA), &authority.certificate),
            (&files.key, &leaf.key),
            (&files.certificate, &leaf.certificate),
        ]
        .into_iter()
        .try_for_each(|(path, content)| write(path, content))
        .context("cannot write to certs/; run in a writable folder, or pass --tls-cert and --tls-key")?;
        Ok(files)
    }

    fn read(&self) -> anyhow::Result<Pair> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Pair { certificate: read(&self.certificate)?, key: read(&self.key)? })
    }

    pub fn load(&self, serving: &Serving) -> anyhow::Result<Pair> {
        let pair = self.read()?;
        serving
            .install(&pair)
            .with_context(|| format!("{} and {}", self.certificate.display(), self.key.display()))?;
        Ok(pair)
    }

    /// Reloads the certificate whenever the files change. It polls, because the kubelet updates a mounted Secret by
    /// swapping a symlink, which a watch on the file would miss.
    pub async fn reload(&self, serving: &Serving, loaded: Pair) {
        let mut last = Some(loaded);
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = self.read().ok();
            if now != last
                && let Err(error) = self.load(serving)
            {
                tracing::warn!(error = format!("{error:#}"), "keeping the last good certificate");
            }
            last = now;
        }
    }
}
