//! The answers of Coder that may be used again for a moment: what an organization's name stands for, what the token may
//! see, and which deployment it is. Most look-ups need them, and in a burst they would use up the rate limit.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_AGE: Duration = Duration::from_secs(10);

/// The fingerprint of the token, since a new token may be another user's, and the request's key.
pub type Question = (u64, String);

#[derive(Default)]
pub struct RecentAnswers(Mutex<HashMap<Question, (Bytes, Instant)>>);

impl RecentAnswers {
    pub fn get(&self, question: &Question) -> Option<Bytes> {
        self.0
            .lock()
            .get(question)
            .filter(|(_, asked)| asked.elapsed() < MAX_AGE)
            .map(|(answer, _)| answer.clone())
    }

    /// `asked` is no later than when Coder was called.
    pub fn insert(&self, question: Question, answer: Bytes, asked: Instant) {
        let mut answers = self.0.lock();
        if answers.len() == answers.capacity() {
            answers.retain(|_, (_, asked)| asked.elapsed() < MAX_AGE);
        }
        answers.insert(question, (answer, asked));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_for_one_token_and_ten_seconds_and_old_ones_take_no_room() {
        let (recent, question) = (RecentAnswers::default(), |n: usize| (1, n.to_string()));
        for n in 0..1000 {
            recent.insert(question(n), Bytes::new(), Instant::now());
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        let known = [question(990), question(991), (2, "991".into())].map(|it| recent.get(&it).is_some());
        assert_eq!(known, [false, true, false]);
        assert!(recent.0.lock().len() < 64);
    }
}
