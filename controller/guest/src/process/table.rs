//! The commands that the sandbox knows, and the bounds on what finished ones may keep.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;

use super::record::ProcessRecord;
use crate::limits::{
    EARLY_CANCEL_RETENTION, FINISHED_RETENTION, MAX_EARLY_CANCELS, MAX_FINISHED_COMMANDS,
    finished_replay_bytes,
};

pub struct Table {
    records: HashMap<String, Arc<ProcessRecord>>,
    /// No command that started after this time has been forgotten.
    complete_since: Instant,
    /// Oldest first, as are the next two.
    retired: VecDeque<(Instant, Arc<ProcessRecord>)>,
    /// The retired commands that still hold output. `held_bytes` is the sum.
    with_output: VecDeque<Arc<ProcessRecord>>,
    held_bytes: usize,
    max_held_bytes: usize,
    early_cancels: VecDeque<(Instant, String)>,
}

impl Table {
    pub fn new(sandbox_memory_bytes: usize) -> Self {
        Self {
            records: HashMap::new(),
            complete_since: Instant::now(),
            retired: VecDeque::new(),
            with_output: VecDeque::new(),
            held_bytes: 0,
            max_held_bytes: finished_replay_bytes(sandbox_memory_bytes),
            early_cancels: VecDeque::new(),
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<ProcessRecord>> {
        self.records.get(id).cloned()
    }

    /// The table has every command that started within this time.
    fn remembered(&self) -> Duration {
        self.complete_since.elapsed()
    }

    pub fn not_found(&self, id: &str) -> Failure {
        let message = format!(
            "the sandbox knows no process `{id}`: it was not started, it ended long ago, or the \
             sandbox was restarted. ListProcesses shows the processes that it knows"
        );
        Failure::new(ErrorReason::ProcessNotFound, message)
            .with("remembered_ms", self.remembered().as_millis())
    }

    pub fn insert(&mut self, record: Arc<ProcessRecord>) {
        self.records.insert(record.id.clone(), record);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<ProcessRecord>> {
        let mut records: Vec<_> = self.records.values().cloned().collect();
        records.sort_unstable_by_key(|record| record.number);
        records
    }

    /// Counts the commands that run, or whose exit a stream has yet to read.
    pub fn live_count(&self) -> usize {
        self.records.len() - self.retired.len()
    }

    /// Counts a finished command against the shared limits, and evicts the oldest to fit.
    pub fn retire(&mut self, record: Arc<ProcessRecord>) {
        record.state().shrink();
        self.held_bytes += record.state().log.held_bytes();
        self.retired.push_back((Instant::now(), record.clone()));
        self.with_output.push_back(record);
        if self.retired.len() > MAX_FINISHED_COMMANDS {
            self.forget_oldest();
        }
        while self.held_bytes > self.max_held_bytes && self.with_output.len() > 1 {
            self.drop_oldest_output();
        }
    }

    /// Forgets the expired commands, and returns when the next one expires.
    pub fn expire(&mut self) -> Option<Instant> {
        loop {
            let expires_at = self.retired.front()?.0 + FINISHED_RETENTION;
            if expires_at > Instant::now() {
                return Some(expires_at);
            }
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if self.with_output.len() == self.retired.len() {
            self.drop_oldest_output();
        }
        if let Some((retired_at, record)) = self.retired.pop_front() {
            self.records.remove(&record.id);
            self.complete_since = retired_at;
        }
    }

    fn drop_oldest_output(&mut self) {
        if let Some(record) = self.with_output.pop_front() {
            let mut state = record.state();
            self.held_bytes -= state.log.held_bytes();
            state.evicted = true;
            state.trim_log(0);
        }
    }

    pub fn cancel_early(&mut self, id: String) {
        if self.early_cancels.len() == MAX_EARLY_CANCELS {
            self.early_cancels.pop_front();
        }
        self.early_cancels.push_back((Instant::now(), id));
    }

    pub fn was_cancelled_early(&mut self, id: &str) -> bool {
        self.early_cancels.retain(|(at, _)| at.elapsed() < EARLY_CANCEL_RETENTION);
        self.early_cancels.iter().any(|(_, cancelled)| cancelled == id)
    }
}

#[cfg(test)]
mod tests {
    use sandgate_proto::v1::ExecRequest;
    use tokio::time::advance;

    use super::*;
    use crate::process::{
        command::Command,
        input::Input,
        output::{Channel, Piece},
    };

    fn finish(table: &mut Table, number: u64, output_bytes: usize) {
        let (process_id, command) = (number.to_string(), "true".to_owned());
        let request = ExecRequest { process_id, command, detach: true, ..Default::default() };
        let record =
            ProcessRecord::new(&Command::parse(request).unwrap(), number, 2, Input::default());
        let output = Piece::Data(Channel::Stdout, vec![0; output_bytes].into());
        record.finish(vec![output], Default::default());
        table.insert(record.clone());
        table.retire(record);
    }

    #[test]
    fn finished_commands_stay_within_their_count_and_budget() {
        let mut table = Table::new(usize::MAX);
        for number in 0..3 * MAX_FINISHED_COMMANDS as u64 {
            finish(&mut table, number, if number % 1500 < 20 { 1 << 20 } else { 10 });
        }
        let records = table.all();
        assert_eq!((records.len(), table.live_count()), (MAX_FINISHED_COMMANDS, 0));
        assert_eq!(records[0].number, 2 * MAX_FINISHED_COMMANDS as u64);
        let held: usize = records.iter().map(|record| record.state().log.held_bytes()).sum();
        assert_eq!(held, table.held_bytes);
        assert!((table.max_held_bytes / 2..=table.max_held_bytes).contains(&held));
    }

    #[tokio::test(start_paused = true)]
    async fn a_finished_command_is_forgotten_after_its_retention() {
        let mut table = Table::new(usize::MAX);
        finish(&mut table, 1, 10);
        advance(FINISHED_RETENTION - Duration::from_secs(1)).await;
        assert!(table.expire().is_some() && table.get("1").is_some());
        advance(Duration::from_secs(1)).await;
        assert!(table.expire().is_none() && table.get("1").is_none());
        assert_eq!(table.held_bytes, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn it_remembers_only_the_time_since_the_last_command_that_it_forgot() {
        let (mut table, second) = (Table::new(usize::MAX), Duration::from_secs(1));
        advance(5 * second).await;
        for number in 0..MAX_FINISHED_COMMANDS as u64 {
            finish(&mut table, number, 0);
        }
        advance(second).await;
        assert_eq!(table.remembered(), 6 * second);
        finish(&mut table, u64::MAX, 0);
        assert_eq!(table.remembered(), second);
    }

    #[tokio::test(start_paused = true)]
    async fn an_early_cancel_lapses() {
        let mut table = Table::new(usize::MAX);
        table.cancel_early("a".into());
        assert!(table.was_cancelled_early("a") && !table.was_cancelled_early("b"));
        advance(EARLY_CANCEL_RETENTION).await;
        assert!(!table.was_cancelled_early("a"));
    }
}
