//! What `/proc` says of processes. They can end at any moment, so nothing here is an error.

use std::collections::BTreeMap;
use std::fs;

use systoll_formats::proc::{field, task_flags};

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

pub fn threads_of(pid: i32) -> Vec<i32> {
    numbered(&format!("/proc/{pid}/task"))
}

pub fn threads_under(root: i32) -> Vec<i32> {
    processes_under(root).into_iter().flat_map(threads_of).collect()
}

/// Tracefs and tracepoints number threads as the first namespace does.
pub fn is_in_first_pid_namespace() -> bool {
    fs::read_link("/proc/self/ns/pid").map_or(true, |link| link.as_os_str() == "pid:[4026531836]")
}

/// The process and all its descendants, but not our own.
pub fn processes_under(root: i32) -> Vec<i32> {
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    for pid in processes().into_iter().filter(|pid| *pid != std::process::id() as i32) {
        let parent = status(pid, "PPid").and_then(|parent| parent.parse().ok());
        parent.into_iter().for_each(|parent| children.entry(parent).or_default().push(pid));
    }
    let (mut found, mut waiting) = (Vec::new(), vec![root]);
    while let Some(pid) = waiting.pop() {
        found.push(pid);
        waiting.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}
