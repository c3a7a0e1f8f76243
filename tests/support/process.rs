//! Child processes and folders that go away with this process, however it ends.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};

/// A shell that runs `cleanup` on `$0` if its standard input closes before it is dismissed.
struct Janitor(Child);

impl Janitor {
    fn hire(cleanup: &str, subject: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _ || {{ {cleanup}; }}")).arg(subject).process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn dismiss(&mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

pub struct Process {
    child: Child,
    janitor: Janitor,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0)
            .spawn()
            .unwrap();
        Self { janitor: Janitor::hire("kill -9 $0", child.id().to_string()), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.janitor.dismiss();
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn assert_running(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "it has ended:\n{}", self.log());
    }

    /// The CPU time that it has used, in the kernel and outside. `None` once it has ended.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).ok()?;
        let hundredths =
            stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|it| it.parse::<f64>().ok());
        Some(hundredths.sum::<Option<f64>>()? / 100.0)
    }

    /// The most resident memory that it has had, in MiB. `None` once it has ended.
    pub fn peak_memory(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
        Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.wait();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<&str> =
                log.lines().filter(|line| !line.contains("\"decision\"")).rev().take(6).collect();
            eprintln!("--- the end of {}", self.log.display());
            last.iter().rev().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

pub struct Folder {
    folder: tempfile::TempDir,
    janitor: Janitor,
}

impl Folder {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("coder-lifecycle-").tempdir().unwrap();
        Self { janitor: Janitor::hire("sleep 1; rm -rf \"$0\"", folder.path()), folder }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Atomically, as the kubelet does.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, staged) = (self.join(name), self.join(&super::unique(".staged")));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&staged, content).unwrap();
        std::fs::rename(staged, &path).unwrap();
        path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.janitor.dismiss();
    }
}

/// Below the range that the kernel hands out, so that no outgoing connection takes it before its server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || 12_000 + (std::process::id() * 211 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
    std::iter::repeat_with(|| u16::try_from(candidate()).unwrap())
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
