//! Logs that are written by hand, and reading a result.

use serde_json::Value;

use crate::common::Scratch;

/// 2026-12-30 00:00:00 UTC
pub const START: u64 = 1_798_588_800;

/// One event. What is not given is a successful chmod by a service.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub second: u64,
    pub call: u32,
    pub exit: i32,
    pub auid: u32,
    pub exe: &'a str,
    /// Empty for a descriptor.
    pub path: &'a str,
    pub mode: u32,
    pub key: &'a str,
}

pub const CHMOD: Event = Event {
    second: 0,
    call: 90,
    exit: 0,
    auid: u32::MAX,
    exe: "/usr/sbin/agent",
    path: "/var/lib/agent/state",
    mode: 0o644,
    key: "modes",
};

/// As the kernel writes a text.
fn encoded(text: &str) -> String {
    match text {
        "" => "(null)".to_owned(),
        _ if text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"') => format!("\"{text}\""),
        _ => hex::encode_upper(text),
    }
}

impl Event<'_> {
    pub fn records(self, serial: usize) -> String {
        let Event { second, call, exit, auid, mode, .. } = self;
        let ([exe, path, key], success) =
            ([self.exe, self.path, self.key].map(encoded), if exit < 0 { "no" } else { "yes" });
        let stamp = format!("msg=audit({}.000:{serial}):", START + second);
        format!(
            "type=SYSCALL {stamp} arch=c000003e syscall={call} success={success} exit={exit} a0=3 a1=0 a2=0 a3=0 items=1 ppid=1 \
             pid={serial} auid={auid} uid=0 gid=0 euid=0 suid=0 fsuid=0 egid=0 sgid=0 fsgid=0 ses=1 exe={exe} key={key}\n\
             type=CWD {stamp} cwd=\"/\"\n\
             type=PATH {stamp} item=0 name={path} inode=7 dev=08:01 mode=0100{mode:o} ouid=0 ogid=0 rdev=00:00 nametype=NORMAL\n"
        )
    }
}

/// So many of each, numbered from 1.
pub fn log(events: &[(usize, Event)]) -> String {
    let all = events.iter().flat_map(|(times, event)| std::iter::repeat_n(event, *times));
    all.enumerate().map(|(at, event)| event.records(at + 1)).collect()
}

/// `A` and `N` start an `always` and a `never` rule for the native ABI.
pub fn spelled(rules: &str) -> String {
    rules.replace("A -", "-a always,exit -F arch=b64 -").replace("N -", "-a never,exit -F arch=b64 -")
}

/// With `a.rules` and `a.log`.
pub fn scratch(rules: &str, log: &str) -> Scratch {
    let scratch =
        Scratch::with(&["/etc/passwd", "/etc/shadow", "/srv/www/", "/var/lib/agent/", "/usr/sbin/agent", "/usr/bin/"]);
    scratch.write("a.rules", spelled(rules));
    scratch.write("a.log", log);
    scratch
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

/// A list as `name=events …`.
pub fn listed(rows: &Value, name: &str) -> String {
    let row = |row: &Value| format!("{}={}", row[name].to_string().trim_matches('"'), row["events"]);
    Vec::from_iter(rows.as_array().unwrap().iter().map(row)).join(" ")
}
