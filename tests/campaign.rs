//! `campaign`, in real guests under emulation and by appending on this machine.

mod common;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use common::{Run, Scratch, kernel};
use serde_json::{Value, json};

const BRIEFLY: &str = "getpid --processes 2 --time 0.001";

fn runs(scratch: &Scratch, file: &str) -> Vec<Value> {
    let campaign: Option<Value> = fs::read(scratch.path(file)).ok().map(|text| serde_json::from_slice(&text).unwrap());
    campaign.map_or(Vec::new(), |campaign| campaign["runs"].as_array().unwrap().clone())
}

/// With a QEMU that does this shell command when it is asked for KVM, and then emulates.
fn with_kvm_that(does: &str, scratch: &Scratch, words: &str) -> Run {
    let code = format!(
        "for word; do case $word in\nkvm) {does}; words+=(tcg);;\nhost) words+=(Nehalem);;\n\
         *) words+=(\"$word\");;\nesac; done\nset -- \"${{words[@]}}\""
    );
    let words = format!("campaign {BRIEFLY} --boots 1 --kernel-image {} {words}", kernel("6.12").display());
    common::run(scratch.before_qemu(&code, &mut scratch.plain_command(&words)), b"")
}

#[test]
fn guests_are_timed_where_kvm_works_and_counted_where_it_does_not() {
    let scratch = Scratch::new();
    let fails = "echo failed to initialize kvm >&2; exit 1";
    let run = with_kvm_that(fails, &scratch, "-o counted").exits(0);
    assert!(run.stderr.contains("KVM does not work here") && run.stdout.contains("Counted under emulation"), "{run:?}");
    assert_eq!(runs(&scratch, "counted")[0]["method"], "counted");
    assert!(run.stdout.contains("getpid"), "{run:?}");
    assert!(with_kvm_that(fails, &scratch, "-o none --accel kvm").exits(2).stderr.contains("failed to initialize kvm"));
    assert!(with_kvm_that(":", &scratch, "-o counted --accel kvm").exits(2).stderr.contains("another --accel"));
    with_kvm_that(":", &scratch, "-o timed --accel kvm").exits(0);
    assert_eq!(runs(&scratch, "timed")[0]["method"], "timed");
}

#[test]
fn appended_runs_are_all_kept_even_when_they_come_at_once() {
    let scratch = Scratch::new();
    let append = |label: &str| scratch.systoll(&format!("campaign {BRIEFLY} --append boots --label {label}")).exits(0);
    std::thread::scope(|scope| {
        for label in ["a", "a", "b", "b"] {
            scope.spawn(move || append(label));
        }
    });
    let report = scratch.systoll("compare boots --json").exits(0).json();
    assert_eq!(
        [0, 1].map(|side| (&report["sides"][side]["level"], &report["sides"][side]["count"])),
        [(&json!("run"), &json!(2)); 2]
    );

    assert!(scratch.systoll("campaign --append -").exits(2).stderr.contains("needs a file"));
    let damaged = scratch.read("boots")[..1000].to_owned();
    scratch.write("boots", &damaged);
    assert!(scratch.systoll("campaign --append boots").exits(2).stderr.contains("cut short"));
    assert_eq!(scratch.read("boots"), damaged);
}

#[test]
fn a_lock_that_is_never_given_up_ends_in_a_message() {
    let scratch = Scratch::new();
    let strangers = std::fs::File::open(scratch.path("")).unwrap();
    rustix::fs::flock(&strangers, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let refusal = scratch.systoll(&format!("campaign {BRIEFLY} --append boots")).exits(2).stderr;
    assert!(refusal.contains("another process has kept it locked"), "{refusal}");
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn an_interrupted_campaign_keeps_its_boots_and_goes_on() {
        let scratch = Scratch::new();
        scratch.write("one", "-a always,exit -F arch=b64 -S mount\n");
        scratch.write(
            "many",
            (0..11).map(|id| format!("-a always,exit -F arch=b64 -S mount -F uid={id}\n")).collect::<String>(),
        );
        let flags = format!("--accel emulate --kernel-image {} -o boots --rules one", kernel("6.12").display());
        let words = format!("campaign {BRIEFLY} {flags} --rules many --boots 2 --json");
        let mut first = scratch.plain_command(&words).stderr(Stdio::null()).spawn().unwrap();
        while runs(&scratch, "boots").is_empty() {
            assert_eq!(first.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(50));
        }
        first.kill().unwrap();
        first.wait().unwrap();
        let kept = runs(&scratch, "boots");
        scratch.systoll("compare boots --correlate getpid,getpid:order").exits(0);

        let resumed = scratch.systoll(&words).exits(0);
        let all = runs(&scratch, "boots");
        assert_eq!(all[..kept.len()], kept);
        assert_eq!(resumed.stderr.matches(" of 4: ").count(), 4 - kept.len(), "{resumed:?}");
        assert_eq!(all.iter().map(|run| &run["label"]).collect::<Vec<_>>(), ["one", "many", "many", "one"]);
        assert!(!scratch.read("boots").contains("_ns\""), "a count is stored as a time");
        let change = &resumed.json()["changes"][0];
        assert_eq!((&change["measure"], &change["verdict"]), (&json!("instructions"), &json!("slower")));
        let per_entry = (change["other_per_call"].as_f64().unwrap() - change["base_per_call"].as_f64().unwrap()) / 10.0;
        assert!((6.0..14.0).contains(&per_entry), "{change}");

        for other in [
            format!("campaign {BRIEFLY} {flags}"),
            format!("campaign read {flags} --rules many"),
            "campaign --append boots".to_owned(),
        ] {
            assert!(scratch.systoll(&other).exits(2).stderr.contains("holds another campaign"), "{other}");
        }
        assert_eq!(runs(&scratch, "boots"), all);
    }
}
