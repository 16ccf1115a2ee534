//! Guests with the workload whose calls are known.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;
use systoll_guest::Clock;

use super::inside::{auditctl, run_in_guest};

pub const WORKLOAD: &str = "/tools/workload/program";
pub fn in_guest(kernel: &str, clock: Clock, kernel_args: &str, test: fn()) {
    run_in_guest(kernel, clock, kernel_args, tools, test);
}

pub fn start(words: &str) -> Child {
    Command::new(WORKLOAD).args(words.split(' ')).spawn().unwrap()
}

/// Every call enters all of them, and none is logged. The first four shadow the others.
pub fn write_rules(count: usize) {
    let rules: String =
        (0..count).map(|n| format!("-a always,exit -S all -F uid={} -k k{n}\n", 5000 + n % 4)).collect();
    fs::write("/tmp/rules", rules).unwrap();
}

pub fn load_rules(count: usize) {
    write_rules(count);
    auditctl("-R /tmp/rules");
    auditctl("-e 1");
}

#[track_caller]
pub fn assert_says(result: &Value, words: &str) {
    assert!(result["notes"].to_string().contains(words), "{}", result["notes"]);
}

pub fn tools() -> Vec<(String, PathBuf)> {
    vec![("workload".to_owned(), super::workload_program())]
}

/// A new cgroup of version 2, in which `work` starts its processes. This process must be the guest's init.
pub fn in_cgroup<T>(name: &str, work: impl FnOnce() -> T) -> T {
    if !fs::exists("/sys/fs/cgroup/cgroup.procs").unwrap() {
        rustix::mount::mount("cgroup", "/sys/fs/cgroup", "cgroup2", rustix::mount::MountFlags::empty(), None).unwrap();
        // As any service manager does. Until then the kernel gives no cgroup the perf_event controller.
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").unwrap();
    }
    fs::create_dir_all(format!("/sys/fs/cgroup/{name}")).unwrap();
    fs::write(format!("/sys/fs/cgroup/{name}/cgroup.procs"), "1").unwrap();
    let result = work();
    fs::write("/sys/fs/cgroup/cgroup.procs", "1").unwrap();
    result
}

/// Logs that user's getpid, to a daemon that reads nothing for as long as the result is kept.
pub fn stall_the_log_of_user_7() -> systoll_linux::audit::Client {
    let stalled = systoll_linux::audit::Client::open().unwrap();
    for words in ["-b 8", "--backlog_wait_time 2500", "-a always,exit -F arch=b64 -S getpid -F uid=7", "-e 1"] {
        auditctl(words);
    }
    stalled.set(systoll_linux::audit::Setting::DaemonPid, 1).unwrap();
    stalled
}
