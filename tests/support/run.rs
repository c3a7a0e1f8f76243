//! What a command or an API call came back with, and assertions on it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug, Clone)]
#[must_use]
pub struct Run {
    /// The exit status. For an API call, 0 or the HTTP status of its failure.
    pub status: i32,
    pub out: String,
    /// Errors and warnings.
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == 0
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    /// The codes of the webhook's denial, each once.
    pub fn codes(&self) -> Vec<&str> {
        let denial = self
            .err
            .split_once("denied the request: ")
            .map_or("", |(_, it)| it.lines().next().unwrap_or_default());
        let mut codes: Vec<&str> = denial
            .split("]; ")
            .filter_map(|it| Some(it.rsplit_once(" [")?.1.trim_end_matches(']')))
            .collect();
        codes.dedup();
        codes
    }

    /// Denied by the webhook, with this code and no other.
    #[track_caller]
    pub fn refused(&self, code: &str) -> &Self {
        assert_eq!((self.is_ok(), self.codes()), (false, vec![code]), "{}{}", self.out, self.err);
        self
    }

    /// Failed closed, because no replica answered.
    #[track_caller]
    pub fn blocked(&self) -> &Self {
        assert!(!self.is_ok(), "it passed: {}", self.out);
        self.says("failed calling webhook")
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.err.contains(text) || self.out.contains(text),
            "no {text:?} in:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(
            !self.err.contains(text) && !self.out.contains(text),
            "{text:?} in:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON in:\n{}{}", self.out, self.err))
    }
}
