//! Rules that others have loaded, and calls that are under way, while ours are changed.

use std::fs;
use std::process::Command;

use rustix::fs::{CWD, Mode, mkfifoat};
use systoll_deploy::state::State;
use systoll_guest::Clock;

use crate::common::auditd::{start_auditd, write_for_root};
use crate::common::inside::{auditctl, run_in_guest};
use crate::faults::{kill_load_at_boot_after, until};
use crate::unit::{self, PROGRAM, shell};
use crate::{AGENT, RULES, STOCK, audit, boot_with, keys_of, logged_by, refuses, state};

const MORE: &str = "-a always,exit -F arch=b64 -S swapon -k swap\n";

fn on_a_host(kernel: &str, rules: &str, test: impl FnOnce() + std::panic::UnwindSafe) {
    run_in_guest(kernel, Clock::Real, "audit=1", unit::tools, || {
        let _daemon = start_auditd();
        unit::install();
        boot_with(rules);
        test();
    });
}

/// It differs at both ends of the exit list, so that no rule can stay where it is.
fn write_new_set(path: &str) {
    let [watches, calls] = ["-w", "-a always,exit"].map(|start| RULES.find(start).unwrap());
    let merged = "-a always,exit -F arch=b64 -S sethostname,setdomainname -k name\n";
    write_for_root(path, &[&RULES[..watches], MORE, &RULES[watches..calls], merged].concat());
}

fn keys_of_write(path: &str) -> Vec<String> {
    keys_of(|| fs::write(path, "").unwrap())
}

fn stage() {
    audit("tune --bundle /b").exits(0);
    audit(&format!("apply /b --next-boot --program {PROGRAM}")).exits(0);
}

/// Every way in which our rules are changed.
fn change_in_every_way(check: impl Fn(&str)) {
    write_new_set("/new.rules");
    let _ = std::os::unix::fs::symlink("/nowhere", "/srv/link");
    write_for_root("/refused.rules", &format!("{RULES}{MORE}-a always,exit -F path=/srv/link/file\n"));
    let changes = [
        ("apply /new.rules", 0),
        ("apply --rollback", 0),
        ("apply /new.rules", 0),
        ("apply /new.rules --reload", 0),
        ("apply /etc/audit/rules.d --yes", 0),
        ("apply /refused.rules", 2),
        ("apply --at-boot", 0),
    ];
    stage();
    for (words, code) in changes {
        let log = logged_by(|| drop(audit(words).exits(code)));
        let changed: Vec<&str> = log.lines().filter(|line| line.starts_with("type=CONFIG_CHANGE")).collect();
        assert!(changed.iter().any(|line| line.contains("op=add_rule")), "{words} has loaded nothing");
        check(words);
        assert!(!changed.iter().any(|line| line.contains("key=\"agent")), "{words}: {changed:#?}");
    }
}

#[test]
fn a_containers_watches_stay_on_its_files() {
    on_a_host("6.12", RULES, || {
        shell("mkdir -p /app/both /app/folder /image/both /image/folder /image/only/folder").exits(0);
        let in_container = |rules: &str| {
            shell(&format!("unshare -m sh -ec 'mount --bind /image /app; {rules}'")).exits(0);
        };
        let watches = |image: &[&str], after: &str| {
            for file in image {
                assert_eq!(keys_of_write(&format!("/image/{file}")), ["agent"], "{file} after {after}");
            }
            for file in ["/app/both/file", "/app/folder/file"] {
                assert!(keys_of_write(file).is_empty(), "{file} after {after}");
            }
        };
        in_container("auditctl -w /app/both/file -p wa -k agent; auditctl -w /app/folder -p wa -k agent");
        change_in_every_way(|words| watches(&["both/file", "folder/file"], words));

        // It is under a key of ours, and by its text adds nothing to our watch.
        shell("mkdir -p /image/srv").exits(0);
        let on_shared_key = "auditctl -w /srv/file -p w -k file";
        shell(&format!("unshare -m sh -ec 'mount --bind /image/srv /srv; {on_shared_key}'")).exits(0);
        change_in_every_way(|words| assert_eq!(keys_of_write("/image/srv/file"), ["file"], "after {words}"));

        // The host has no such paths.
        in_container("auditctl -w /app/only/file -p wa -k agent; auditctl -w /app/only/folder -p wa -k agent");
        change_in_every_way(|words| watches(&["only/file", "only/folder/file"], words));

        in_container("auditctl -a never,exit -F dir=/app/only -F uid=77");
        audit("apply /new.rules").exits(0);
        assert!(audit("apply --at-boot").exits(0).stderr.contains("as the original's -D would"));
        watches(&["only/file", "only/folder/file"], "the clearing of an exception");
    });
}

#[test]
fn an_agents_rule_keeps_its_rank_or_that_is_said() {
    on_a_host("6.1", RULES, || {
        let behind = "always,exit -F arch=b64 -S sethostname -k agent-behind";
        let ahead = "always,exit -F arch=b64 -S setdomainname -k agent-ahead";
        let keys = || {
            keys_of(|| {
                rustix::system::sethostname(b"guest").unwrap();
                rustix::system::setdomainname(b"guest").unwrap();
            })
        };
        auditctl(&format!("-a {behind}"));
        change_in_every_way(|words| assert_eq!(keys(), ["name", "name"], "{words}"));
        auditctl(&format!("-d {behind}"));
        auditctl(&format!("-A {ahead}"));
        change_in_every_way(|words| assert_eq!(keys(), ["name", "agent-ahead"], "{words}"));

        // Nothing can be added between two rules. With the second on another call, either end will do.
        auditctl(AGENT);
        let applied = audit("apply /new.rules --json").exits(0).json();
        assert!(applied["cautions"].to_string().contains("proved to log the same"), "{applied:#}");
        assert_eq!(keys(), ["name", "agent-ahead"]);

        boot_with(RULES);
        auditctl(&format!("-A {ahead}"));
        auditctl(&format!("-a {behind}"));
        refuses("apply /new.rules", "would change their key");
        let reloaded = audit("apply /etc/audit/rules.d --reload").exits(0).stdout;
        assert!(reloaded.contains("find no new mounts") && keys() == ["name", "agent-ahead"], "{reloaded}");
        assert!(audit("apply /new.rules --yes").exits(0).stdout.contains("can change what is logged"));
        assert_eq!(keys(), ["agent-behind", "agent-ahead"]);
    });
}

#[test]
fn a_call_in_flight_is_logged_by_its_directorys_rule() {
    on_a_host("6.1", RULES, || {
        mkfifoat(CWD, "/srv/tree/pipe", Mode::RWXU).unwrap();
        let across = |words: &str| {
            let log = logged_by(|| {
                let mut writer = Command::new("/bin/sh").args(["-c", ": >/srv/tree/pipe"]).spawn().unwrap();
                let waits = || fs::read_to_string(format!("/proc/{}/wchan", writer.id())).unwrap();
                until("writer", || (waits() == "wait_for_partner").then_some(()));
                audit(words).exits(0);
                fs::read("/srv/tree/pipe").unwrap();
                writer.wait().unwrap();
            });
            let is_the_open = |line: &&str| line.contains("comm=\"sh\"") && line.contains("key=\"tree\"");
            assert_eq!(log.lines().filter(is_the_open).count(), 1, "{words}");
        };
        write_new_set("/same.rules");
        let narrow = "-a always,exit -F dir=/srv/tree -F perm=wa -F pid!=0 -k tree";
        write_for_root("/other.rules", &RULES.replace("-w /srv/tree -p wa -k tree", narrow));
        let changes = ["apply /same.rules", "apply --rollback", "apply /other.rules --yes", "apply --rollback"];
        changes.into_iter().for_each(across);
        // With this behind them, our rules are prepended.
        auditctl(AGENT);
        changes.into_iter().for_each(across);
    });
}

#[test]
fn a_fall_back_deletes_only_our_rules() {
    // With `-D`, the original itself would delete every rule.
    let more: String =
        (0..8).map(|user| format!("-a always,exit -F arch=b64 -S swapon -F uid>={user} -k u{user}\n")).collect();
    let odd = "-a always,exit -F arch=b64 -F path=/srv/it's;$odd -F perm=wa -F auid!=unset -k a -k b\n\
        -a never,task -F uid=77\n-a never,user -F uid=77\n-a never,filesystem -F fstype=tracefs\n";
    let rules = RULES.replace("-D\n", "") + odd + &more;
    on_a_host("6.12", &rules, || {
        let agent = "-a always,exit -F arch=b64 -S swapoff -k agent";
        let stock_beside_agent = |more: &str| {
            write_for_root(STOCK, &format!("{rules}{more}"));
            shell(&format!("auditctl -D && auditctl {agent} && augenrules --load")).exits(0);
            state()
        };
        let (edited, stock) = (stock_beside_agent(MORE), stock_beside_agent(""));
        audit("tune --guard safe --bundle /b").exits(0);
        audit(&format!("apply /b --next-boot --program {PROGRAM} --boot-timeout 60")).exits(0);
        let falls_back = |to: &State, harm: &dyn Fn()| {
            let started = unit::start();
            assert!(started.stdout.contains("is loaded, with") && !state().is_listed_as(&stock), "{started:#?}");
            harm();
            assert!(unit::start().stdout.contains("loading the original rules"));
            assert!(state().is_listed_as(to), "{}", auditctl("-l"));
            unit::mend_program();
        };
        falls_back(&stock, &|| fs::remove_file(PROGRAM).unwrap());
        falls_back(&stock, &|| fs::write(PROGRAM, "").unwrap());
        // Killed in mid-swap, with stand-ins loaded.
        falls_back(&stock, &|| {
            let loaded = state().rules.len();
            kill_load_at_boot_after(30);
            assert!(state().rules.len() > loaded);
            fs::remove_file(PROGRAM).unwrap();
        });
        // A stock restart leaves the loaded rules in force when an edit has broken the original.
        unit::start();
        let in_force = state();
        write_for_root(STOCK, &format!("-w /no/such/folder\n{rules}"));
        assert!(unit::start().stderr.contains("the loaded ones stay") && state().is_listed_as(&in_force));
        write_for_root(STOCK, &rules);
        // An admin has added a rule both ways, and a load stops at a rule that is there already.
        falls_back(&edited, &|| {
            write_for_root(STOCK, &format!("{rules}{MORE}"));
            auditctl(MORE);
        });
    });
}
