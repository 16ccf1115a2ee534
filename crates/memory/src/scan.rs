//! Choosing processes, and reading them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use regex_lite::Regex;
use systoll_formats::proc::field;
use systoll_linux::files::Root;

use crate::attachments::SegmentId;
use crate::machine::Machine;
use crate::reader::{Outcome, Reader, ScannedProcess, numbered};
use crate::report::Skipped;

/// Each reader keeps a CPU busy in the kernel, on a server that has other work.
const MOST_READERS: usize = 4;

/// Which processes to read. Each must meet all that is given.
#[derive(Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub name: Option<Regex>,
    pub user: Option<String>,
}

impl Selection {
    fn is_everything(&self) -> bool {
        self.pids.is_empty() && self.name.is_none() && self.user.is_none()
    }

    pub(crate) fn describe(&self) -> String {
        let pids = self.pids.iter().map(|pid| format!("PID {pid}"));
        let name = self.name.iter().map(|name| format!("name {name}"));
        let parts: Vec<String> = pids.chain(name).chain(self.user.iter().map(|user| format!("user {user}"))).collect();
        if parts.is_empty() { "all processes".to_owned() } else { parts.join(", ") }
    }
}

/// The processes that were read, and who else maps their segments.
#[derive(Default)]
pub struct Scan {
    pub processes: Vec<ScannedProcess>,
    pub skipped: Skipped,
    pub is_of_everything: bool,
    /// The processes that were not chosen, by the segments that they map.
    pub others_attached: BTreeMap<SegmentId, Vec<u32>>,
    /// What each segment's inode says it has been given, in memory and in swap.
    pub allocated_bytes: BTreeMap<SegmentId, u64>,
}

/// In no order. Each thread has a buffer of its own.
fn in_parallel<T: Send>(pids: &[u32], work: impl Fn(u32, &mut Vec<u8>) -> T + Sync) -> Vec<(u32, T)> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        let mut buffer = Vec::with_capacity(1 << 18);
        while let Some(&pid) = pids.get(next.fetch_add(1, Ordering::Relaxed)) {
            let result = work(pid, &mut buffer);
            done.lock().expect("no reader panics").push((pid, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_READERS)) {
            // A machine that is short of memory may refuse a thread; then this one does more.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    done.into_inner().expect("no reader panics")
}

impl Scan {
    pub fn take(root: &Root, machine: &Machine, selection: &Selection) -> anyhow::Result<Scan> {
        let folder = root.look_up("/proc", true).with_context(|| format!("{} has no proc", root.0.display()))?.0;
        let uid_of = |user: &String| {
            let named = machine.users.iter().find(|(_, name)| *name == user).map(|(uid, _)| *uid);
            named.or(user.parse().ok()).with_context(|| format!("/etc/passwd has no user `{user}`; give the number"))
        };
        let uid = selection.user.as_ref().map(uid_of).transpose()?;
        let reader = Reader { root, machine, folder, name: selection.name.as_ref(), uid };

        let mut all = numbered(&reader.folder);
        let process_of = |&pid: &u32| {
            let leader = || field(&reader.text(&pid.to_string(), "status").ok()?, "Tgid")?.parse().ok();
            leader().or(all.get(&pid).copied()).with_context(|| format!("there is no process {pid}"))
        };
        let named: BTreeSet<u32> = selection.pids.iter().map(process_of).collect::<anyhow::Result<_>>()?;
        all.retain(|pid| !machine.is_live || *pid != std::process::id());
        let candidates = Vec::from_iter(if named.is_empty() { all.clone() } else { named });

        let mut scan = Scan { is_of_everything: selection.is_everything(), ..Scan::default() };
        for (pid, outcome) in in_parallel(&candidates, |pid, buffer| reader.process(pid, buffer)) {
            match outcome {
                Outcome::NotChosen => continue,
                Outcome::Read(process) => scan.processes.push(*process),
                Outcome::Vanished => scan.skipped.vanished += 1,
                Outcome::WithoutMemory => scan.skipped.without_memory += 1,
                Outcome::Unreadable(process) => scan.skipped.unreadable.push(process),
            }
            all.remove(&pid);
        }
        scan.skipped.unreadable.sort_by_key(|process| process.pid);
        ensure!(scan.is_of_everything || !scan.processes.is_empty(), scan.why_empty(selection));

        for one in scan.processes.iter().filter(|_| machine.is_live) {
            for (key, attachment) in &one.attachments {
                if !scan.allocated_bytes.contains_key(key) {
                    let allocated = one.process.pid.and_then(|pid| reader.allocated_bytes(pid, key, attachment));
                    scan.allocated_bytes.extend(allocated.map(|bytes| (key.clone(), bytes)));
                }
            }
        }
        if scan.processes.iter().any(|one| !one.attachments.is_empty()) {
            for (pid, keys) in in_parallel(&Vec::from_iter(all), |pid, buffer| reader.segments_of(pid, buffer)) {
                keys.into_iter().flatten().for_each(|key| scan.others_attached.entry(key).or_default().push(pid));
            }
        }
        Ok(scan)
    }

    fn why_empty(&self, selection: &Selection) -> String {
        let subject = selection.describe();
        match &self.skipped.unreadable[..] {
            [first, ..] => format!("no process of {subject} can be read: {}", first.reason),
            [] if self.skipped.without_memory > 0 => format!("{subject}: kernel threads and zombies have no memory"),
            [] => format!("no process matches {subject}"),
        }
    }
}
