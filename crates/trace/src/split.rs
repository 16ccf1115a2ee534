//! Keeping a recording's figures apart, by process or by thread.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use systoll_text::worded;

use crate::procfs;

/// A busy server may start millions. Any more share one row.
const MOST_TASKS: usize = 10_000;

worded! {
    /// What each row of a split is of.
    By { Process = "process", Thread = "thread" }
}

/// One process or thread, and its figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Task{T}"))]
pub struct Task<T> {
    /// 0 in the row for all that came after the first 10,000.
    pub pid: u32,
    /// Null in a split by process.
    pub thread: Option<u32>,
    /// Empty if it ended before it could be read.
    pub name: String,
    #[serde(flatten)]
    pub figures: T,
}

impl<T> Task<T> {
    pub fn title(&self) -> String {
        let number = self.thread.map_or_else(|| self.pid.to_string(), |thread| format!("{}/{thread}", self.pid));
        if self.pid == 0 { "the others".to_owned() } else { format!("{} {number}", self.name).trim_start().to_owned() }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Task<U> {
        Task { pid: self.pid, thread: self.thread, name: self.name, figures: change(self.figures) }
    }

    fn read_name(&mut self) {
        let name = procfs::text(self.thread.unwrap_or(self.pid) as i32, "comm");
        name.into_iter().for_each(|name| self.name = name);
    }
}

/// The figures of each task so far. Where no split was asked for, all tasks have the key 0.
#[derive(Clone, Debug, Default)]
pub struct Split<T> {
    by: Option<By>,
    tasks: FxHashMap<u32, Task<T>>,
}

impl<T: Default> Split<T> {
    pub fn new(by: Option<By>) -> Split<T> {
        Split { by, tasks: FxHashMap::default() }
    }

    /// That of the thread's row. Ask as soon as a thread is heard of, while its name can be read.
    pub fn key(&mut self, pid: u32, thread: u32) -> u32 {
        let Some(by) = self.by else { return 0 };
        let thread = (by == By::Thread).then_some(thread);
        let key = thread.unwrap_or(pid);
        if !self.tasks.contains_key(&key) {
            if self.tasks.len() >= MOST_TASKS {
                return 0;
            }
            self.tasks.entry(key).or_insert(Task { pid, thread, ..Task::default() }).read_name();
        }
        key
    }

    pub fn at(&mut self, key: u32) -> &mut Task<T> {
        self.tasks.entry(key).or_default()
    }

    pub fn of(&mut self, pid: u32, thread: u32) -> &mut T {
        let key = self.key(pid, thread);
        &mut self.at(key).figures
    }

    /// The heaviest first, and none that weighs nothing. It is empty where no split was asked for.
    pub fn ranked(&mut self, weight: impl Fn(&T) -> u64) -> Vec<Task<T>> {
        let tasks = self.tasks.drain().map(|(_, task)| task);
        let mut tasks = Vec::from_iter(tasks.filter(|task| self.by.is_some() && weight(&task.figures) > 0));
        // One that was first seen between its fork and its exec had its parent's name.
        tasks.iter_mut().for_each(Task::read_name);
        tasks.sort_by_key(|task| (std::cmp::Reverse(weight(&task.figures)), task.pid, task.thread));
        tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_lost_past_the_limit() {
        const UNUSED: u32 = 1 << 23;
        for (by, rows) in [(None, 0), (Some(By::Process), 6000), (Some(By::Thread), MOST_TASKS + 1)] {
            let mut split = Split::<u64>::new(by);
            (0..12_000).for_each(|thread| *split.of(UNUSED + thread / 2, UNUSED + thread) += 1);
            let tasks = split.ranked(|count| *count);
            assert_eq!(tasks.len(), rows);
            assert_eq!(tasks.iter().map(|task| task.figures).sum::<u64>(), by.map_or(0, |_| 12_000));
        }
    }
}
