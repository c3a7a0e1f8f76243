//! Coder's rate limit. It counts each user's calls to each path in windows of a minute, and weighs the previous window
//! by how much of it lies within the last minute. A refused call does not count.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Default)]
pub struct Counters(HashMap<(String, String, u64), usize>);

pub struct Decision {
    pub is_refused: bool,
    pub headers: [(&'static str, String); 3],
}

impl Counters {
    pub fn count(&mut self, token: &str, path: &str, limit: usize) -> Decision {
        let minutes = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() / 60.0;
        let (window, key) = (minutes as u64, |window| (token.to_owned(), path.to_owned(), window));
        let calls = |window| self.0.get(&key(window)).copied().unwrap_or_default() as f64;
        let rate = (calls(window - 1) * (1.0 - minutes.fract()) + calls(window)).round() as usize;
        let is_refused = rate >= limit;
        *self.0.entry(key(window)).or_default() += usize::from(!is_refused);
        let headers = [
            ("X-RateLimit-Limit", limit.to_string()),
            ("X-RateLimit-Remaining", limit.saturating_sub(rate + 1).to_string()),
            ("X-RateLimit-Reset", ((window + 1) * 60).to_string()),
        ];
        Decision { is_refused, headers }
    }
}
