//! `--suggest`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::common::Scratch;
use crate::records::{CHMOD, Event, count, listed, log, scratch};

const RULES: &str = "-w /etc/shadow -p wa -k identity\nA -S chmod,open -k modes\n";
const CUT: &str = "-a never,exit -F arch=b64 -S chmod -F dir=/var/lib/agent -F exe=/usr/sbin/agent -F auid=-1";

fn suggested(scratch: &Scratch, flags: &str) -> Value {
    scratch.audit(&format!("log a.log --rules a.rules --suggest --json {flags}")).exits(0).json()
}

#[test]
fn a_rule_is_narrow_has_its_place_and_saves_what_a_replay_finds() {
    let others = Event { exe: "/usr/bin/bash", ..CHMOD };
    let scratch =
        scratch(RULES, &log(&[(50, CHMOD), (9, others), (1, Event { path: "/etc/shadow", key: "identity", ..CHMOD })]));
    let rules = scratch.read("a.rules");
    let first = suggested(&scratch, "")["suggestions"][0].take();
    assert_eq!(
        json!([first["rule"], first["place"]["line"], first["events"], first["is_exact"]]),
        json!([CUT, 2, 50, true])
    );
    let lost = &first["no_longer_logged"]["differences"][0];
    assert!(lost["change"] == "lost" && lost["event"].as_str().unwrap().contains("/var/lib/agent"), "{lost}");
    scratch.write("b.rules", rules.replacen('\n', &format!("\n{CUT}\n"), 1));
    let replay = scratch.audit("log a.log --rules a.rules --replay b.rules --json").exits(1).json()["replay"].take();
    assert_eq!(json!([replay["lost"], replay["lost_bytes"]]), json!([50, first["bytes"]]));
    assert_eq!(scratch.read("a.rules"), rules);
}

#[test]
fn a_rule_is_found_for_a_host_whose_files_are_not_here() {
    let scratch = Scratch::new();
    scratch
        .write("a.rules", "-w /no/such/file -k first\n-a always,exit -F arch=b64 -F dir=/var/lib -F perm=a -k modes\n");
    scratch.write("a.log", log(&[(50, CHMOD)]));
    let result = suggested(&scratch, "");
    assert_eq!(json!([result["suggestions"][0]["rule"], result["withheld"]]), json!([CUT, []]));
}

#[test]
fn what_loses_nothing_comes_first() {
    let denied = Event { call: 2, exit: -13, path: "/var/lib/agent/key", ..CHMOD };
    let text = log(&[(100, CHMOD), (30, denied)]);
    let copies = log(&[(10, CHMOD)]);
    let result = suggested(&scratch(RULES, &format!("{text}{copies}")), "");
    assert_eq!(listed(&result["suggestions"], "remedy"), "retries=30 duplicates=10 rule=100 rule=30");
    assert_eq!(count(&result["suggestions"][1]["bytes"]), copies.len() as u64);
    assert!(result["suggestions"][0]["text"].as_str().unwrap().contains("EACCES"));
}

#[test]
fn a_rule_against_a_failing_call_still_logs_its_successes() {
    let scratch = scratch(RULES, &log(&[(50, Event { exit: -1, ..CHMOD }), (2, CHMOD)]));
    let cut = suggested(&scratch, "")["suggestions"][1].take();
    let rule = format!("{CUT} -F exit=-EPERM");
    assert_eq!(json!([cut["rule"], cut["events"], cut["is_exact"]]), json!([rule, 50, true]));
    assert!(cut["cautions"].to_string().contains(CHMOD.path), "{cut}");
    scratch.write("b.rules", scratch.read("a.rules").replacen('\n', &format!("\n{rule}\n"), 1));
    let replay = scratch.audit("log a.log --rules a.rules --replay b.rules --json").exits(1).json()["replay"].take();
    assert_eq!(json!([replay["lost"], replay["kept"]]), json!([50, 2]));
}

#[test]
fn a_rule_against_failed_lookups_is_withheld_with_its_reason() {
    let denied = log(&[(50, Event { call: 2, exit: -13, path: "/etc/closed/key", ..CHMOD })]);
    let unresolved =
        denied.replace("inode=7 dev=08:01 mode=0100644 ouid=0 ogid=0 rdev=00:00 nametype=NORMAL", "nametype=UNKNOWN");
    let result = suggested(&scratch(RULES, &unresolved), "");
    assert_eq!(listed(&result["suggestions"], "remedy"), "retries=50");
    assert!(result["withheld"][0]["reason"].as_str().unwrap().ends_with("on every path"), "{result:#}");
}

#[test]
fn no_shell_interpreter_or_open_path_is_hidden() {
    let programs = [
        "/usr/bin/bash",
        "/usr/bin/python3.11",
        "/usr/libexec/platform-python3.6",
        "/usr/bin/odd",
        "/usr/bin/flock",
        "/usr/bin/systemd-run",
        "/tmp/agent",
        "/opt/agent (deleted)",
    ];
    let paths = [
        "/tmp/x",
        "/dev/shm/x",
        "/home/ann/x",
        "/var/tmp/a/x",
        "/srv/www/x",
        "/srv/short/x",
        "/x",
        "/var/lib/agent/../../../tmp/x",
    ];
    let events =
        programs.map(|exe| Event { exe, ..CHMOD }).into_iter().chain(paths.map(|path| Event { path, ..CHMOD }));
    for event in events.chain([Event { mode: 0o666, ..CHMOD }]) {
        let scratch = scratch(RULES, &log(&[(50, event)]));
        scratch.write("root/etc/shells", "/usr/bin/odd\n");
        fs::create_dir(scratch.path("root/srv/www/uploads")).unwrap();
        fs::set_permissions(scratch.path("root/srv/www/uploads"), Permissions::from_mode(0o1777)).unwrap();
        symlink("/tmp", scratch.path("root/srv/short")).unwrap();
        assert_eq!(suggested(&scratch, "")["suggestions"], json!([]), "{} on {}", event.exe, event.path);
    }
}

#[test]
fn what_a_baseline_requires_stays() {
    let scratch = scratch(RULES, &log(&[(50, CHMOD)]));
    for (baseline, rules) in [
        ("-a always,exit -F arch=b64 -S chmod -F auid>=1000 -F auid!=-1\n", 1),
        ("-w /etc/shadow -p wa\n", 1),
        ("\u{feff}-a always,exit -F arch=b64 -S chmod\r\n", 0),
        ("-w /var/lib/agent/state -p a\n", 0),
        ("-a always,task -F uid=0\n", 0),
        ("-w /no/such/file\n-w /var/lib -p a\n", 0),
    ] {
        scratch.write("required.rules", baseline);
        let result = suggested(&scratch, "--baseline required.rules");
        assert_eq!(
            ["suggestions", "withheld"].map(|list| result[list].as_array().unwrap().len()),
            [rules, 1 - rules],
            "{baseline}"
        );
    }
    scratch.write("required.rules", "-a always,exit -S chmd\n");
    scratch.audit("log a.log --rules a.rules --suggest --baseline required.rules").exits(2);
}

#[test]
fn no_rule_is_made_of_a_containers_program_or_of_a_damaged_name() {
    let in_container =
        log(&[(50, Event { call: 59, ..CHMOD })]).replace(" key=", " subj=system_u:system_r:container_t:s0 key=");
    for text in [in_container, log(&[(50, Event { exe: "/tmp/a\0éé", ..CHMOD })])] {
        assert_eq!(suggested(&scratch("A -S execve,chmod -k modes\n", &text), "")["suggestions"], json!([]));
    }
}

#[test]
fn a_program_that_has_run_a_script_is_an_interpreter() {
    let start = Event { call: 59, path: CHMOD.exe, ..CHMOD }.records(99).replace("items=1", "items=2");
    for (inode, rules) in [(7, 1), (8, 0)] {
        let second =
            start.lines().last().unwrap().replace("item=0", "item=1").replace("inode=7", &format!("inode={inode}"));
        let text = format!("{}{start}{second}\n", log(&[(50, CHMOD)]));
        assert_eq!(suggested(&scratch(RULES, &text), "")["suggestions"].as_array().unwrap().len(), rules);
    }
}

#[test]
fn the_proof_starts_with_the_events_of_the_rule_that_is_overruled() {
    let denied = Event { call: 2, exit: -13, ..CHMOD };
    let result = suggested(&scratch("A -S open -F exit=-EACCES -k modes\n", &log(&[(10, denied)])), "");
    assert_eq!(result["suggestions"][0]["no_longer_logged"]["differences"][0]["a"]["decided_by"]["line"], 1);
}
