//! Seeded inputs of any size.

use std::fmt::Write;

/// A large set in the proportions of real ones: watches, directory rules in twins, and syscall rules.
pub fn rules(rules: usize, seed: u64) -> String {
    const CALLS: &str = "chmod fchmod chown lchown unlink unlinkat rename mkdir rmdir mount ptrace connect bind execve open openat truncate kill setuid";
    let calls: Vec<&str> = CALLS.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut lines = std::collections::BTreeSet::new();
    let mut text = String::from("-D\n-b 8192\n");
    while lines.len() < rules {
        let (place, key) = (random.usize(..rules), random.usize(..rules / 20));
        let (call, perm) = (calls[random.usize(..calls.len())], ["wa", "wa", "x", "rwa"][random.usize(..4)]);
        let ids = [
            "",
            " -F auid>=1000 -F auid!=-1",
            &format!(" -F uid={}", random.u32(..300)),
            " -F exit=-EACCES",
            " -F exit=-EPERM",
        ][random.usize(..5)]
        .to_owned();
        let twins = |rest: String| {
            ["b64", "b32"].map(|arch| format!("-a always,exit -F arch={arch} {rest} -k k{key}")).to_vec()
        };
        let new = match random.usize(..20) {
            0..7 => vec![format!("-w /srv/d{}/f{place} -p {perm} -k k{key}", place % 97)],
            7..10 => vec![format!("-w /srv/tree{place}/ -p {perm} -k k{key}")],
            10..12 => twins(format!("-F dir=/srv/tree{place} -F perm={perm}")),
            12 => vec![format!("-a never,exit -F arch=b64 -S {call} -F exe=/srv/bin/p{place}")],
            _ => twins(format!("-S {call}{ids} -F euid!={}", random.u32(..40))),
        };
        for line in new.into_iter().take(rules - lines.len()).collect::<Vec<_>>() {
            if lines.insert(line.clone()) {
                text += &(line + "\n");
            }
        }
    }
    text
}

/// Adds a random call. Each function has `choices` others that it may call.
fn call(random: &mut fastrand::Rng, start: &str, [function, depth, choices]: [usize; 3], text: &mut String) -> f64 {
    let (indent, callees) = ("  ".repeat(depth), random.usize(..9usize.saturating_sub(depth).clamp(1, 5)));
    let mut us = 0.1 + random.f64();
    if callees == 0 {
        writeln!(text, "{start}  {us:.3} us    |  {indent}function_{function}();").unwrap();
        return us;
    }
    writeln!(text, "{start}              |  {indent}function_{function}() {{").unwrap();
    for _ in 0..callees {
        let callee = (function * 31 + 1 + random.usize(..choices)) % 5000;
        us += call(random, start, [callee, depth + 1, choices], text);
    }
    writeln!(text, "{start}  {us:.3} us    |  {indent}}}").unwrap();
    us
}

/// function_graph text of at least so many bytes.
pub fn trace(bytes: usize, choices: usize, has_all_columns: bool) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(1), String::new());
    while text.len() < bytes {
        let (cpu, pid) = (random.usize(..8), random.usize(1000..1200));
        let start = match has_all_columns {
            true => format!("  384.905506 |   {cpu})  postgre-{pid}  |  ..... | "),
            false => format!(" {cpu}) "),
        };
        call(&mut random, &start, [pid % 4, 0, choices], &mut text);
    }
    text
}

/// Every tenth mapping is a shared segment. Processes of one `group` have the same segments.
pub fn smaps(mappings: usize, group: usize) -> String {
    let mapping = |index: usize| {
        let rest = match index % 10 {
            0 => format!("rw-s 00000000 00:19 {0} /dev/shm/pool{0}", 1 + index + group * mappings),
            1..6 => format!("r-xp 00000000 08:01 {index} /usr/lib/lib{index}.so"),
            _ => "rw-p 00000000 00:00 0".to_owned(),
        };
        let names = ["Size", "KernelPageSize", "Rss", "Pss", "Shared_Clean", "Private_Dirty", "Swap", "SwapPss"];
        let figures = names.map(|name| format!("{name}:{:12} kB\n", if name == "Size" { 1024 } else { 4 })).concat();
        format!("{:x}-{:x} {rest}\n{figures}", (index + 1) << 20, (index + 2) << 20)
    };
    (0..mappings).map(mapping).collect()
}

/// An event as auditd writes it under `examples/hardened`, enriched. Nearly every one has a path of its own.
pub fn varied_event(serial: u64, random: &mut fastrand::Rng) -> String {
    let own = format!("/home/u{}/project{}/f{serial}", random.u32(..40), random.u32(..50_000));
    let (call, exit, key, names) = match random.u32(..10) {
        0..3 => (("unlink", 87), 0, "deletion", vec![(&own[..=own.rfind('/').unwrap()], "PARENT"), (&own, "DELETE")]),
        3..6 => (("fchmodat", 268), 0, "permissions", vec![(&own[..], "NORMAL")]),
        6..8 => (("openat", 257), -13, "refused", vec![(&own[..], "NORMAL")]),
        8 => (("openat", 257), 3, "logins", vec![("/var/log/wtmp", "NORMAL")]),
        _ => {
            (("openat", 257), 3, "start-up", vec![("/etc/systemd/", "PARENT"), ("/etc/systemd/system.conf", "CREATE")])
        }
    };
    let stamp = format!("msg=audit({}.{:03}:{serial}):", 1_798_000_000 + serial / 20, serial % 20 * 50);
    let (user, program, success) = (random.u32(1000..1040), random.u32(..300), if exit < 0 { "no" } else { "yes" });
    let mut text = format!(
        "type=SYSCALL {stamp} arch=c000003e syscall={} success={success} exit={exit} a0=ffffff9c a1=55d0c8a3{:04x} a2=241 a3=1b6 \
         items={} ppid=1 pid={} auid={user} uid={user} gid={user} euid={user} suid={user} fsuid={user} egid={user} sgid={user} \
         fsgid={user} tty=pts0 ses=7 comm=\"tool{program}\" exe=\"/opt/tools/tool{program}\" \
         subj=unconfined_u:unconfined_r:unconfined_t:s0-s0:c0.c1023 key=\"{key}\"\x1dARCH=x86_64 SYSCALL={} AUID=\"dba\" \
         UID=\"dba\" GID=\"dba\" EUID=\"dba\" SUID=\"dba\" FSUID=\"dba\" EGID=\"dba\" SGID=\"dba\" FSGID=\"dba\"\n\
         type=CWD {stamp} cwd=\"/home\"\n",
        call.1,
        random.u16(..),
        names.len(),
        random.u32(2..40_000),
        call.0,
    );
    for (item, (path, role)) in names.into_iter().enumerate() {
        let (mode, inode) = (if role == "PARENT" { "040755" } else { "0100644" }, random.u32(..));
        writeln!(
            text,
            "type=PATH {stamp} item={item} name=\"{path}\" inode={inode} dev=fd:00 mode={mode} ouid=0 ogid=0 rdev=00:00 \
             obj=unconfined_u:object_r:user_home_t:s0 nametype={role} cap_fp=0 cap_fi=0 cap_fe=0 cap_fver=0 cap_frootid=0\
             \x1dOUID=\"root\" OGID=\"root\""
        )
        .unwrap();
    }
    text + &format!("type=PROCTITLE {stamp} proctitle=746F6F6C002D2D616C6C\n")
}

/// Likewise, but of a script that starts a few programs again and again.
pub fn repeated_event(serial: u64, random: &mut fastrand::Rng) -> String {
    let (stamp, program) =
        (format!("msg=audit({}.{:03}:{serial}):", 1_798_000_000 + serial / 2, serial % 2), random.u32(..5));
    let path = |item: u32, path: &str, inode: u32| {
        format!(
            "type=PATH {stamp} item={item} name=\"{path}\" inode={inode} dev=fd:00 mode=0104755 ouid=0 ogid=0 rdev=00:00 \
             obj=system_u:object_r:bin_t:s0 nametype=NORMAL cap_fp=0 cap_fi=0 cap_fe=0 cap_fver=0 cap_frootid=0\x1dOUID=\"root\" OGID=\"root\"\n"
        )
    };
    format!(
        "type=SYSCALL {stamp} arch=c000003e syscall=59 success=yes exit=0 a0=55d0c8a3{:04x} a1=55d0c8a31f20 a2=55d0c8a2b640 a3=8 \
         items=2 ppid=1400 pid={} auid=1000 uid=1000 gid=1000 euid=0 suid=0 fsuid=0 egid=1000 sgid=1000 fsgid=1000 tty=pts0 ses=7 \
         comm=\"tool{program}\" exe=\"/opt/tools/tool{program}\" subj=unconfined_u:unconfined_r:unconfined_t:s0-s0:c0.c1023 \
         key=\"elevated\"\x1dARCH=x86_64 SYSCALL=execve AUID=\"dba\" UID=\"dba\" GID=\"dba\" EUID=\"root\" SUID=\"root\" FSUID=\"root\" \
         EGID=\"dba\" SGID=\"dba\" FSGID=\"dba\"\n\
         type=EXECVE {stamp} argc=1 a0=\"tool{program}\"\ntype=CWD {stamp} cwd=\"/home/dba\"\n{}{}\
         type=PROCTITLE {stamp} proctitle=\"tool{program}\"\n",
        random.u16(..),
        serial % 40_000,
        path(0, &format!("/opt/tools/tool{program}"), 5000 + program),
        path(1, "/lib64/ld-linux-x86-64.so.2", 4000),
    )
}
