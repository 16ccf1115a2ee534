//! `audit apply` and `audit attest` against the real kernel, auditctl and auditd, in a guest.

mod agents;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod scanners;
mod stored;
mod unit;

use std::fs;
use std::path::PathBuf;

use common::Run;
use common::auditd::{log_through, start_auditd, with_sets, write_for_root};
use common::inside::{auditctl, run_in_guest, systoll};
use serde_json::json;
use systoll_deploy::state::State;
use systoll_guest::Clock;

const STOCK: &str = "/etc/audit/rules.d/site.rules";
/// With a directory, a file and a rule of another list, which the kernel each keeps in its own way.
const RULES: &str = "-D\n-b 700\n-a always,exclude -F msgtype=CWD\n-w /srv/tree -p wa -k tree\n-w /srv/file -p wa -k file\n\
    -a always,exit -F arch=b64 -S sethostname -k name\n-a always,exit -F arch=b64 -S setdomainname -k name\n";
const AGENT: &str = "-a always,exit -F arch=b64 -S getpid -F pid=1 -k agent";

fn audit(words: &str) -> Run {
    systoll(&format!("audit {words}"))
}

fn state() -> State {
    State::read().unwrap()
}

/// So that systoll finds its version.
fn install_auditctl() {
    fs::create_dir_all("/usr/sbin").unwrap();
    let _ = fs::remove_file("/usr/sbin/auditctl");
    std::os::unix::fs::symlink("/tools/auditctl/program", "/usr/sbin/auditctl").unwrap();
}

/// A host that has booted with these rules.
fn boot_with(rules: &str) {
    install_auditctl();
    fs::create_dir_all("/srv/tree").unwrap();
    fs::write("/srv/file", "").unwrap();
    write_for_root(STOCK, rules);
    auditctl(&format!("-R {STOCK}"));
}

fn tools() -> Vec<(String, PathBuf)> {
    [with_sets(Vec::new()), vec![("strace".to_owned(), "/usr/bin/strace".into())]].concat()
}

/// What is logged while this runs.
fn logged_by(work: impl FnOnce()) -> String {
    let mark = || format!("mark{}", fastrand::u64(..));
    let start = log_through(&mark()).len();
    work();
    log_through(&mark())[start..].to_owned()
}

/// The keys under which the calls of this process are logged while this runs.
fn keys_of(work: impl FnOnce()) -> Vec<String> {
    let log = logged_by(work);
    let calls = log.lines().filter(|line| line.starts_with("type=SYSCALL") && line.contains(" pid=1 "));
    calls.filter_map(|line| Some(line.split_once(" key=\"")?.1.split_once('"')?.0.to_owned())).collect()
}

#[track_caller]
fn refuses(words: &str, reason: &str) {
    let before = state();
    let run = audit(words).exits(2);
    assert!(run.stderr.contains(reason), "{}", run.stderr);
    assert!(state().is_listed_as(&before), "{words} has changed the rules");
}

fn a_bundle_is_applied_attested_and_rolled_back() {
    let original = state();
    let id = audit("tune --bundle /b --json").exits(0).json()["bundle"]["sha256"].take();
    assert_eq!(audit("apply /b --dry-run --json").exits(0).json()["meaning"]["verdict"], "same");
    assert!(state().is_listed_as(&original) && fs::metadata("/var/lib/systoll").is_err());
    refuses("apply /b --expect 00", "--expect");
    refuses("apply --rollback", "nothing to undo");

    let log = logged_by(|| assert_eq!(audit("apply /b --json").exits(0).json()["gap_ms"], 0.0));
    let records: Vec<&str> = log.lines().filter(|line| line.contains("op=systoll-")).collect();
    let hashes = [id.as_str().unwrap(), &original.sha256(), &state().sha256(), "res=success"].map(str::to_owned);
    assert!(records.len() == 1 && hashes.iter().all(|hash| records[0].contains(hash)), "{records:#?}");
    audit("attest").exits(0);
    audit("facts -o /facts.json").exits(0);
    audit("attest /b --facts /facts.json").exits(0);
    assert_eq!(audit("apply /b --json").exits(0).json()["outcome"], "unchanged");

    let tuned = fs::read_to_string("/b/audit.rules").unwrap();
    let watch = tuned.lines().find(|line| line.ends_with("-k file")).unwrap();
    auditctl(&watch.replacen("-a ", "-d ", 1).replacen("-w ", "-W ", 1));
    auditctl("-b 699");
    auditctl("-r 9000");
    let drift = audit("attest /b --json").exits(1).json()["loaded"].take();
    assert_eq!(drift["meaning"]["differences"][0]["a"]["key"], "file", "{drift:#}");
    assert_eq!(
        drift["settings"],
        json!([{ "option": "-b", "approved": 700, "loaded": 699 }, { "option": "-r", "approved": 0, "loaded": 9000 }])
    );
    audit("apply --rollback").exits(0);
    assert_eq!(state().settings.backlog_limit, 699, "the apply did not set it");
    auditctl("-b 700 -r 0");
    assert!(state().is_listed_as(&original));
    refuses("apply --rollback", "undone already");
}

fn an_agents_rule_is_kept_and_never_hidden() {
    let fires = || logged_by(|| _ = rustix::process::getpid()).contains("key=\"agent\"");
    // Enough of them for a guard to pay.
    let more: String =
        (0..8).map(|user| format!("-a always,exit -F arch=b64 -S swapon -F uid={user} -k u{user}\n")).collect();
    boot_with(&format!("{RULES}{more}"));
    audit("tune --guard wide --bundle /wide").exits(0);
    audit("apply /wide").exits(0);
    auditctl(AGENT);
    assert!(!fires());
    assert_eq!(
        audit("lint loaded: --allow one-abi,small-backlog,way-around,busy-rule,early-backlog --json").exits(1).json()["findings"]
            [0]["code"],
        "hidden-by-guard"
    );
    assert_eq!(audit("attest /wide --json").exits(1).json()["loaded"]["extra"].as_array().unwrap().len(), 1);
    audit("apply --rollback").exits(0);
    assert!(fires());
    refuses("apply /wide", "would hide 1 loaded rule");
    write_for_root("/lib/systemd/system/auditd.service", "[Service]\nExecStartPost=/sbin/augenrules --load\n");
    refuses("apply /wide --next-boot", "would hide 1 loaded rule");

    fs::write("/agent.rules", AGENT).unwrap();
    audit("tune --guard wide --foreign /agent.rules --bundle /wide").exits(0);
    assert_eq!(audit("apply /wide --json").exits(0).json()["foreign"].as_array().unwrap().len(), 1);
    assert!(fires());
    auditctl(&AGENT.replace("-a", "-d"));
    audit("attest /wide").exits(0);
    auditctl(AGENT);
    assert!(fires());
    audit("attest /wide").exits(0);
    boot_with(RULES);
}

fn what_is_not_safe_is_refused() {
    write_for_root("/less.rules", &RULES.replace("-w /srv/file -p wa -k file\n", ""));
    refuses("apply /less.rules", "records would be lost");
    write_for_root("/off.rules", &format!("{RULES}-e 0\n"));
    refuses("apply /off.rules", "turns auditing off");
    write_for_root("/ghost.rules", &format!("{RULES}-a always,exit -S mount -F uid=ghost\n"));
    refuses("apply /ghost.rules", "ghost");
    audit("apply /less.rules --yes").exits(0);
    assert!(!auditctl("-l").contains("/srv/file"));
    audit("apply --rollback").exits(0);

    // Only the kernel can say what becomes of a watch below a dangling link.
    std::os::unix::fs::symlink("/nowhere", "/srv/link").unwrap();
    write_for_root("/link.rules", &format!("{RULES}-a always,exit -F path=/srv/link/file\n"));
    refuses("apply /link.rules", "in force again");
    assert_eq!(audit("apply /link.rules --keep-going --json").exits(0).json()["refused"][0]["line"]["line"], 8);

    fs::rename("/srv/tree", "/srv/moved").unwrap();
    refuses("apply /less.rules --yes", "could not be put back");
    refuses("apply /b", "/srv/tree was a directory, and is absent");
    fs::rename("/srv/moved", "/srv/tree").unwrap();
}

fn many_gains_wait_behind_verbose() {
    let watches = (0..8).map(|n| format!("-w /etc/new{n} -p w -k k{n}\n"));
    write_for_root("/gains.rules", &(RULES.to_owned() + &String::from_iter(watches)));
    let events =
        |flags| audit(&format!("apply /gains.rules --dry-run {flags}")).exits(0).stdout.matches("Event:").count();
    assert!(events("") == 3 && events("--verbose") >= 8);
}

fn rules_from_elsewhere_are_replaced_only_if_they_are_the_same_set() {
    let other = "-D\n-a always,exit -F arch=b64 -S swapon -k swap\n-a always,exit -F arch=b64 -S swapoff -k swap\n";
    write_for_root("/other.rules", other);
    auditctl("-R /other.rules");
    auditctl("-a always,exit -F arch=b64 -S swapon -k shadowed-agent");
    audit("tune /other.rules -o /other.tuned").exits(0);
    let foreign = audit("apply /other.tuned --json").exits(0).json()["foreign"].take();
    assert!(
        foreign.as_array().unwrap().len() == 1 && foreign[0].as_str().unwrap().ends_with("shadowed-agent"),
        "{foreign}"
    );

    auditctl("-D");
    auditctl("-a never,exit -F arch=b64 -S getpid,getppid,getuid");
    auditctl("-w /srv/file -p wa -k file");
    write_for_root("/more.rules", &format!("{RULES}{AGENT}\n"));
    refuses("apply /more.rules", "would stay, and hide new rules");
    audit("apply /more.rules --yes --replace loaded:").exits(0);
    assert!(!auditctl("-l").contains("never,exit"));
    auditctl(&format!("-R {STOCK}"));
}

fn a_load_at_boot_does_what_the_stock_one_would() {
    fs::set_permissions("/", std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    audit("apply /b --next-boot").exits(0);
    assert!(audit("attest").exits(1).stdout.contains("waits for the next boot"));
    auditctl("-a never,task -F uid=77");
    assert!(audit("attest").exits(1).stdout.contains("loaded, and not approved"));
    assert!(audit("apply /b --dry-run --replace loaded:").exits(0).stdout.contains("stay unaudited"));
    audit("apply --at-boot").exits(0);
    assert!(!auditctl("-l").contains("never,task"));

    fs::create_dir("/srv/tree/mount").unwrap();

    for reload in ["apply --at-boot", "apply /b --reload"] {
        let is_seen = || logged_by(|| fs::write("/srv/tree/mount/file", "").unwrap()).contains("key=\"tree\"");
        rustix::mount::mount("none", "/srv/tree/mount", "tmpfs", rustix::mount::MountFlags::empty(), None).unwrap();
        assert!(!is_seen());
        audit(reload).exits(0);
        assert!(is_seen(), "{reload}");
    }
    assert_eq!(audit("apply --status --json").exits(0).json()["status"], "active");
    for (change, status) in [("-A never,exit -S all", "active"), ("-D", "pending")] {
        auditctl(change);
        let found = audit("apply --status --json").exits(1).json();
        assert!(found["status"] == status && found["drifted"] == true, "{found}");
    }
    audit("apply --unstage").exits(0);
    boot_with(RULES);
}

/// No other test can follow it.
fn locks_come_last_and_only_when_allowed() {
    write_for_root("/locked.rules", &format!("-f 2\n--loginuid-immutable\n{RULES}-w /srv/more -k more\n-e 2\n"));
    let withheld = audit("apply /locked.rules --json").exits(0).json()["withheld"].take();
    assert_eq!(withheld, json!(["-f 2", "--loginuid-immutable", "-e 2"]));
    assert_eq!([state().settings.enabled, state().settings.failure], [1, 1]);
    audit("apply --rollback").exits(0);
    let log = logged_by(|| drop(audit("apply /locked.rules --allow-lock --allow-panic").exits(0)));
    let steps = ["op=add_rule", "op=systoll-apply", "audit_failure=2", "loginuid_immutable", "audit_enabled=2"];
    assert!(steps.map(|step| log.rfind(step).unwrap_or_else(|| panic!("{step}: {log}"))).is_sorted(), "{log}");
    assert_eq!(audit("apply /locked.rules --json").exits(0).json()["outcome"], "unchanged");
    refuses("apply /b --yes", "--next-boot");
    assert_eq!(audit("apply /b --dry-run --json").exits(0).json()["locked"], true);
    refuses("apply --rollback", "--unstage` and reboot");
}

#[test]
fn sets_are_applied_beside_auditd() {
    run_in_guest("6.12", Clock::Real, "audit=1", tools, || {
        let _daemon = start_auditd();
        boot_with(RULES);
        a_bundle_is_applied_attested_and_rolled_back();
        an_agents_rule_is_kept_and_never_hidden();
        many_gains_wait_behind_verbose();
        what_is_not_safe_is_refused();
        rules_from_elsewhere_are_replaced_only_if_they_are_the_same_set();
        a_load_at_boot_does_what_the_stock_one_would();
        locks_come_last_and_only_when_allowed();
    });
}
