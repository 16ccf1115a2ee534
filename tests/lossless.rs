//! A tuned set against its source on a real kernel, after the machine has changed around them.

mod common;
#[path = "../crates/rules/tests/common/random.rs"]
#[allow(dead_code)]
mod random;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use common::auditd::{log_through, start_auditd, tool, with_sets, write_for_root};
use common::inside::{auditctl, run_in_guest, systoll};
use common::{Run, compiled};
use fastrand::Rng;
use systoll_guest::Clock;

const SOURCE: &str = "/etc/audit/rules.d/site.rules";
const TUNED: &str = "/tuned.rules";
/// It ends a set in the place of `-e 2`, and shows whether the load got that far. augenrules would move `-b` or `-f` up.
const LAST_LINE: &str = "--backlog_wait_time 7777\n";
/// SELinux without a policy refuses every label. Init is older than auditd, so only its children are audited.
const KERNEL_ARGS: &str = "security=selinux";

fn audit(words: &str) -> Run {
    systoll(&format!("audit {words}"))
}

fn tools() -> Vec<(String, PathBuf)> {
    [with_sets(Vec::new()), vec![("actor".to_owned(), compiled("actor"))]].concat()
}

fn set_up_host() -> impl Sized {
    fs::create_dir_all("/usr/sbin").unwrap();
    std::os::unix::fs::symlink("/tools/auditctl/program", "/usr/sbin/auditctl").unwrap();
    fs::create_dir_all("/etc").unwrap();
    fs::write("/etc/passwd", "root:x:0:0::/:/\ndb:x:5:5::/:/\n").unwrap();
    fs::write("/etc/group", "root:x:0:\nstaff:x:50:\n").unwrap();
    auditctl("-e 1");
    start_auditd()
}

/// `A` and `N` start an `always` and a `never` rule for the native ABI.
fn tune(rules: &str, flags: &str) {
    let spelled = rules.replace("A -", "-a always,exit -F arch=b64 -").replace("N -", "-a never,exit -F arch=b64 -");
    write_for_root(SOURCE, &format!("{spelled}\n{LAST_LINE}"));
    audit(&format!("tune -o {TUNED} {flags}")).exits(0);
}

/// Whether the load got to the end.
fn load(file: &str) -> bool {
    auditctl("-D");
    auditctl("-b 8192 --backlog_wait_time 15000");
    tool("auditctl", &format!("-R {file}"));
    auditctl("-s").contains("backlog_wait_time 7777")
}

fn logged_by(work: impl FnOnce()) -> String {
    let mark = || format!("mark{}", fastrand::u64(..));
    let start = log_through(&mark()).len();
    work();
    log_through(&mark())[start..].to_owned()
}

fn act(words: &str) -> String {
    logged_by(|| drop(tool("actor", words).exits(0)))
}

/// Enough of them for a guard to pay, and for merging to pay for the guard.
fn many_rules() -> String {
    let pair = |user| format!("A -S swapon -F uid={user} -k u{user}\nA -S swapoff -F uid={user} -k u{user}\n");
    (10..30).map(pair).collect()
}

fn a_rule_added_later_fires() {
    tune(&many_rules(), "");
    assert!(load(TUNED));
    auditctl("-a always,exit -F arch=b64 -S getpid -k late");
    assert!(act("files").contains("key=\"late\""));
}

fn a_rule_behind_a_loaded_guard_is_drift() {
    tune(&many_rules(), "--guard safe --bundle /guarded");
    load(SOURCE);
    audit("apply /guarded").exits(0);
    let drift = || systoll("metrics --no-latency --json").exits(0).json()["drift"]["verdict"].take();
    audit(&format!("diff loaded: {SOURCE} --guard safe")).exits(0);
    assert_eq!(drift(), "same");

    auditctl("-a always,exit -F arch=b64 -S getpid -k late");
    assert!(!act("files").contains("key=\"late\""));
    let found = audit(&format!("diff loaded: {SOURCE} --guard safe --json")).exits(1).json();
    assert!(found["mismatches"][0]["line"]["text"].as_str().unwrap().ends_with("-k late"), "{found:#}");
    assert_eq!(drift(), "different");
    assert_eq!(audit("attest --json").exits(1).json()["loaded"]["meaning"]["verdict"], "different");
    audit("apply --rollback").exits(0);
}

fn a_weakened_setting_is_drift() {
    tune("-f 1\n-b 8192\nA -S swapon", "");
    for weaker in ["-f 0", "-b 64"] {
        load(SOURCE);
        audit(&format!("diff loaded: {SOURCE}")).exits(0);
        auditctl(weaker);
        audit(&format!("diff loaded: {SOURCE}")).exits(1);
        assert_eq!(systoll("metrics --no-latency --json").exits(0).json()["drift"]["settings"], 1);
    }
}

fn a_folder_that_is_gone_stops_no_load() {
    let folders = ["/run/containerd", "/srv/data"];
    folders.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    tune("-w /run/containerd -p wa -k run\n-w /srv/data -p wa -k data\nA -S mount -k after", "--bundle /b");
    fs::remove_dir(folders[0]).unwrap();
    load(SOURCE);
    audit("apply /b").exits(0);
    fs::remove_dir(folders[1]).unwrap();
    assert!(load(TUNED) && act("files").contains("key=\"after\""));
}

fn a_refused_label_takes_no_earlier_rule_along() {
    // These facts are of a time when the host had a policy.
    let mut facts = audit("facts --json").exits(0).json();
    assert_eq!(facts.as_object_mut().unwrap().remove("lacks_selinux_policy"), Some(true.into()));
    write_for_root("/facts", &facts.to_string());
    let rules = "A -S mount -k k\nA -S swapon -F subj_type=crond_t\nN -S bind -F uid=5\nA -S bind -k k";
    tune(rules, &format!("{SOURCE} --facts /facts"));
    for file in [SOURCE, TUNED] {
        assert!(!load(file), "the kernel should refuse the label");
        assert!(act("files").contains("key=\"k\""), "{file}");
    }
}

fn a_refused_label_is_foreseen() {
    let rules = "-a always,exit -F arch=b64 -S swapon -F obj_type=t\n-a always,exit -F arch=b64 -S mount -k after\n";
    let refusal = |flags: &str| {
        let found = audit(&format!("lint {SOURCE} --json {flags}")).exits(1).json()["findings"].take();
        found.as_array().unwrap().iter().find(|it| it["code"] == "no-policy").unwrap()["severity"].clone()
    };
    write_for_root(SOURCE, &format!("{rules}{LAST_LINE}"));
    assert!(!load(SOURCE));
    audit("facts -o /facts").exits(0);
    assert_eq!([refusal(""), refusal("--facts /facts")], ["error"; 2]);
    assert!(audit("tune").exits(2).stderr.contains("SELinux has no policy"));
    assert!(!act("files").contains("key=\"after\""));
    assert!(systoll("").exits(0).stdout.contains(&format!("STOPS at {SOURCE}:1, and loses the 2 lines")));
    assert!(audit("explain --syscall mount").stdout.contains("not logged"));
    write_for_root("/early", &format!("{LAST_LINE}{rules}"));
    assert!(audit(&format!("diff /early {SOURCE}")).exits(1).stdout.contains("backlog_wait_time"));

    tune(&format!("-i\n{rules}"), "--bundle /b");
    assert_eq!(refusal(""), "warning");
    assert!(load(TUNED) && load(SOURCE));
    audit("apply /b").exits(0);
    assert!(act("files").contains("key=\"after\""));
    assert_eq!(systoll("metrics --no-latency --json").exits(0).json()["drift"]["verdict"], "different");
}

fn a_shadowed_watch_leaves_the_record_of_its_removal() {
    fs::create_dir_all("/srv/doomed").unwrap();
    tune("-w /srv/doomed -p wa -k first\n-w /srv/doomed -p w -k second", "--bundle /b");
    for file in [SOURCE, TUNED, "/b/audit.rules"] {
        fs::create_dir_all("/srv/doomed").unwrap();
        assert!(load(file));
        assert_eq!(removals(&act("files /srv/doomed")).len(), 2, "{file}");
    }
}

/// `apply` sends what the named release of auditctl would.
fn load_as_newer(file: &str) {
    auditctl("-D");
    audit(&format!("apply {file} --auditctl 4.0.2 --yes")).exits(0);
}

fn an_upgrade_of_auditctl_widens_both_alike() {
    fs::create_dir_all("/srv/conf").unwrap();
    tune("A -S openat -F dir=/srv/conf -F perm=a -k conf", "--bundle /b");
    for file in [SOURCE, TUNED, "/b"] {
        load_as_newer(file);
        assert!(act("files /srv/conf/f").contains("key=\"conf\""), "{file}");
    }
}

fn an_io_uring_operation_inside_vfork_is_logged() {
    let uring = "-a always,io_uring -S openat -k ring";
    for (rest, flags) in [("N -S vfork,getpid", ""), ("", "--guard wide")] {
        tune(&format!("{}{uring}\n{rest}", many_rules()), &format!("--auditctl 4.0.2 {flags}"));
        for file in [SOURCE, TUNED] {
            load_as_newer(file);
            let log = act("uring /etc/passwd");
            let is_in_vfork = log.lines().any(|line| line.starts_with("type=SYSCALL") && line.contains(" syscall=58 "));
            assert!(log.contains("key=\"ring\"") && is_in_vfork, "{file} {flags}\n{log}");
        }
    }
}

fn an_io_uring_operation_cannot_set_off_a_never_rule_that_came_later() {
    tune("A -S read,vfork -F exit!=0 -k k\nN -S read,vfork -F exit=0", "");
    for file in [SOURCE, TUNED] {
        assert!(load(file));
        let log = act("uring /etc/passwd");
        auditctl("-D");
        assert!(log.lines().any(|line| line.starts_with("type=SYSCALL") && line.contains(" syscall=58 ")), "{file}");
    }
}

fn a_control_line_that_fails_takes_no_earlier_rule_along() {
    tune("A -S mount -k k\n-q /srv/gone,/srv/also-gone\nN -S bind -F uid=5\nA -S bind -k k", "");
    for file in [SOURCE, TUNED] {
        assert!(!load(file), "the kernel should refuse -q");
        assert!(act("files").contains("key=\"k\""), "{file}");
    }
}

#[test]
fn tuning_loses_no_record() {
    run_in_guest("6.12", Clock::Real, KERNEL_ARGS, tools, || {
        let _daemon = set_up_host();
        let checks = [
            a_rule_added_later_fires,
            a_rule_behind_a_loaded_guard_is_drift,
            a_weakened_setting_is_drift,
            a_folder_that_is_gone_stops_no_load,
            a_refused_label_takes_no_earlier_rule_along,
            a_refused_label_is_foreseen,
            a_shadowed_watch_leaves_the_record_of_its_removal,
            an_upgrade_of_auditctl_widens_both_alike,
            an_io_uring_operation_inside_vfork_is_logged,
            an_io_uring_operation_cannot_set_off_a_never_rule_that_came_later,
            a_control_line_that_fails_takes_no_earlier_rule_along,
        ];
        // One boot serves them all, so a failure must not hide the others.
        let failure =
            |check: fn()| std::panic::catch_unwind(check).err().map(|_| fs::read_to_string("/panic").unwrap());
        let failures: Vec<String> = checks.into_iter().filter_map(failure).collect();
        assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    });
}

fn field<'a>(record: &'a str, name: &str) -> &'a str {
    record.split([' ', '\u{1d}']).find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

/// The path and the key of each rule that the kernel has dropped.
fn removals(log: &str) -> Vec<String> {
    let dropped = log.lines().filter(|record| field(record, "op").ends_with("remove_rule"));
    let mut all: Vec<String> =
        dropped.map(|record| ["dir", "path", "key"].map(|name| field(record, name)).join(" ")).collect();
    all.sort();
    all
}

/// The actor's events in order: the types of their records, with the call, its result and its key.
fn events(log: &str) -> Vec<String> {
    let mut by_serial: BTreeMap<u64, Vec<&str>> = BTreeMap::new();
    for record in log.lines() {
        let serial = field(record, "msg").split([':', ')']).nth(1).unwrap();
        by_serial.entry(serial.parse().unwrap()).or_default().push(record);
    }
    let own = by_serial.into_values().filter(|event| event.iter().any(|record| field(record, "exe").contains("actor")));
    let told = |record: &&str| ["type", "syscall", "success", "key"].map(|name| field(record, name)).join(" ");
    own.map(|event| event.iter().map(told).collect::<Vec<_>>().join("; ")).collect()
}

/// The paths of the random sets, each after those in it. One that ends in `/` is a folder when the set is tuned.
const PATHS: [&str; 10] = [
    "/srv/a/in/f",
    "/srv/a/in/",
    "/srv/a/f",
    "/srv/a/",
    "/srv/b/f",
    "/srv/b/",
    "/usr/bin/x",
    "/usr/bin/",
    "/etc/f",
    "/etc/g",
];

/// With a seed, some of the paths are missing, or of the other kind.
fn build_paths(seed: Option<u64>) {
    for path in PATHS.map(|path| path.trim_end_matches('/')) {
        let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
    }
    fs::create_dir_all("/srv").unwrap();
    let mut random = seed.map(Rng::with_seed);
    for path in PATHS.iter().rev() {
        let (is_folder, path) = (path.ends_with('/'), Path::new(path.trim_end_matches('/')));
        match random.as_mut().map_or(2, |random| random.usize(..7)) {
            change if change == 0 || !path.parent().unwrap().is_dir() => {}
            change if is_folder != (change == 1) => fs::create_dir(path).unwrap(),
            _ => fs::write(path, "").unwrap(),
        }
    }
}

fn compare_after_changes(seeds: std::ops::Range<u64>) -> String {
    let _daemon = set_up_host();
    let (mut loads, mut stopped, mut compared) = (0, 0, 0);
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        auditctl("-D");
        build_paths(None);
        // Without `-i`, two in three times. A label would stop every load here.
        let mut lines = random::set(random, 16, true);
        lines.retain(|line| !line.contains("subj_type") && (line != "-i" || seed % 3 == 0));
        write_for_root(SOURCE, &lines.join("\n"));
        let refused = audit("tune --keep-going --json").exits(0).json()["refused"].take();
        refused
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .for_each(|it| drop(lines.remove(it["line"].as_u64().unwrap() as usize - 1)));
        tune(&lines.join("\n"), "");
        for change in [random.u64(..), random.u64(..)] {
            let late = random::set(random, 1, true).remove(1);
            let [source, tuned] = [SOURCE, TUNED].map(|file| {
                auditctl("-D");
                build_paths(Some(change));
                let is_whole = load(file);
                tool("auditctl", &late);
                let log = act(&format!("files {}", PATHS.map(|path| path.trim_end_matches('/')).join(" ")));
                (is_whole, events(&log), removals(&log))
            });
            let first = source.1.iter().zip(&tuned.1).find(|(a, b)| a != b);
            let [a, b] = [SOURCE, TUNED].map(|file| fs::read_to_string(file).unwrap());
            assert!(
                source == tuned,
                "seed {seed}: loaded {} and {}; {first:?}\n{a}\n{b}\nthen {late}",
                source.0,
                tuned.0
            );
            (loads, stopped, compared) = (loads + 1, stopped + usize::from(!source.0), compared + source.1.len());
        }
    }
    let figures =
        format!("{loads} pairs of loads, of which {stopped} stopped part-way; {compared} events were the same");
    assert!(stopped > 0 && stopped < loads && compared > 10 * loads, "{figures}");
    figures
}

#[test]
fn a_plain_file_loads_and_logs_as_its_source_whatever_becomes_of_the_paths() {
    run_in_guest("6.1", Clock::Real, KERNEL_ARGS, tools, || compare_after_changes(0..6));
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn many_more_plain_files_do() {
        run_in_guest("6.12", Clock::Real, KERNEL_ARGS, tools, || compare_after_changes(6..46));
    }
}
