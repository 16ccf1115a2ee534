//! What `/proc` says of processes. They can end at any moment, so nothing here is an error.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use systoll_formats::proc::{field, ids, task_flags};

fn numbered(folder: &str) -> Vec<i32> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).collect()
}

pub fn processes() -> Vec<i32> {
    numbered("/proc")
}

pub fn text(pid: i32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).ok()?).trim().to_owned())
}

/// The value of one line of its `status`.
pub fn status(pid: i32, key: &str) -> Option<String> {
    field(&text(pid, "status")?, key).map(str::to_owned)
}

/// A process whose first thread has ended shows as a zombie while the others run.
pub fn is_running(pid: i32) -> bool {
    text(pid, "status").is_some_and(|status| {
        !field(&status, "State").is_some_and(|state| state.starts_with(['Z', 'X']))
            || field(&status, "Threads") != Some("1")
    })
}

/// From the moment that it starts to end, a thread has the kernel's PF_EXITING.
pub fn lives_on(thread: i32) -> bool {
    const EXITING: u32 = 4;
    text(thread, "stat").and_then(|stat| task_flags(&stat)).is_some_and(|flags| flags & EXITING == 0)
}

pub fn runs_set_id_program(thread: i32) -> bool {
    lives_on(thread) && fs::metadata(format!("/proc/{thread}/exe")).is_ok_and(|program| program.mode() & 0o6000 != 0)
}

pub fn threads_of(pid: i32) -> Vec<i32> {
    numbered(&format!("/proc/{pid}/task"))
}

pub fn parent_of(pid: i32) -> Option<i32> {
    status(pid, "PPid")?.parse().ok()
}

pub fn process_of(thread: i32) -> Option<i32> {
    status(thread, "Tgid")?.parse().ok()
}

/// By its effective user. A thread of the kernel has no memory, and is nobody's.
pub fn runs_as(pid: i32, user: u32) -> bool {
    text(pid, "status").is_some_and(|status| {
        ids(&status, "Uid").is_some_and(|ids| ids.get(1) == Some(&user)) && field(&status, "VmSize").is_some()
    })
}

/// Of all CPUs together, since the boot.
pub fn busy_time() -> Option<Duration> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks = Vec::from_iter(stat.lines().next()?.split_whitespace().flat_map(str::parse::<u64>));
    let [user, nice, system, _idle, _iowait, irq, softirq] = *ticks.first_chunk()?;
    Some(Duration::from_secs(user + nice + system + irq + softirq) / rustix::param::clock_ticks_per_second() as u32)
}

/// Tracefs and tracepoints number threads as the first namespace does.
pub fn is_in_first_pid_namespace() -> bool {
    fs::read_link("/proc/self/ns/pid").map_or(true, |link| link.as_os_str() == "pid:[4026531836]")
}

/// The processes and all their descendants, each once, but not our own.
pub fn processes_under(roots: &[i32]) -> Vec<i32> {
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    for pid in processes().into_iter().filter(|pid| *pid != std::process::id() as i32) {
        parent_of(pid).into_iter().for_each(|parent| children.entry(parent).or_default().push(pid));
    }
    let mut waiting = VecDeque::from_iter(roots.iter().filter_map(|root| process_of(*root)));
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(pid) = waiting.pop_front() {
        found.extend(seen.insert(pid).then_some(pid));
        waiting.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}
