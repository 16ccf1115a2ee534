//! What the first release wrote: `tests/data/first-release` says how.

use std::fs;
use std::path::{Path, PathBuf};

use systoll_deploy::journal;
use systoll_guest::Clock;
use systoll_linux::audit::Client;
use systoll_rules::wire::{self, Tree};

use crate::common::auditd::{start_auditd, write_for_root};
use crate::common::inside::{auditctl, run_in_guest};
use crate::unit::{self, DROP_IN, PROGRAM, shell};
use crate::{STOCK, audit, boot_with, keys_of, state};

const LAST_APPLY: &str = "/var/lib/systoll/last-apply.json";
const FILES: [&str; 10] = [
    "site.rules",
    "agent.rules",
    "bundle/bundle.json",
    "bundle/audit.rules",
    "bundle/map.md",
    "bundle/source.rules",
    "bundle/foreign.rules",
    "systoll-staged.json",
    "00-systoll.conf",
    "last-apply.json",
];

fn tool_name(file: &str) -> String {
    file.replace('/', "-")
}

fn tools() -> Vec<(String, PathBuf)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/first-release");
    unit::tools().into_iter().chain(FILES.map(|file| (tool_name(file), folder.join(file)))).collect()
}

fn stored(file: &str) -> String {
    fs::read_to_string(format!("/tools/{}/program", tool_name(file))).unwrap()
}

/// As if it had been written in this boot.
fn put_apply_state(path: &str) {
    let mut record: serde_json::Value = stored("last-apply.json").parse().unwrap();
    record["boot_id"] = journal::boot_id().unwrap().into();
    write_for_root(path, &record.to_string());
    shell("mkdir -p /run/systoll && chmod 700 /var/lib/systoll /run/systoll && touch /run/systoll/has-loaded").exits(0);
}

fn load(file: &str) {
    shell(&format!("auditctl -D && auditctl -R {file} && auditctl -R /agent.rules")).exits(0);
}

#[track_caller]
fn logs_as_it_should() {
    let keys = keys_of(|| {
        ["/srv/tree/new", "/srv/file"].iter().for_each(|file| fs::write(file, "").unwrap());
        rustix::system::setdomainname(b"guest").unwrap();
        let _ = rustix::process::chroot("/nowhere");
    });
    assert_eq!(keys, ["tree", "file", "name", "agent"]);
}

#[track_caller]
fn has_the_bundle() {
    audit("attest").exits(0);
    let listing = auditctl("-l");
    assert!(listing.contains("-a never,exit") && listing.contains("sethostname,setdomainname"), "{listing}");
    logs_as_it_should();
}

fn a_bundle_is_applied_attested_and_rolled_back() {
    let original = state();
    audit("apply /b").exits(0);
    has_the_bundle();
    audit("attest /b").exits(0);
    audit("apply --rollback").exits(0);
    assert!(state().is_listed_as(&original));
}

fn an_apply_is_attested_and_rolled_back() {
    let original = state();
    load("/b/audit.rules");
    put_apply_state(LAST_APPLY);
    has_the_bundle();
    audit("apply --rollback").exits(0);
    assert!(state().is_listed_as(&original));
    logs_as_it_should();
}

/// That release swapped foreign rules too. Halfway, it had only stand-ins loaded.
fn an_apply_that_was_cut_short_is_undone() {
    let original = state();
    put_apply_state(journal::PENDING);
    auditctl("-D");
    for raw in journal::pending().unwrap().unwrap().after.rules {
        Client::open().unwrap().add_rule(&wire::stand_in(&raw, 0, Tree::Own)).unwrap();
    }
    assert_eq!(audit("apply --rollback --json").exits(0).json()["outcome"], "recovered");
    assert!(state().is_listed_as(&original), "{}", audit("show").stdout);
}

fn a_staged_bundle_loads_and_its_drop_in_is_mended() {
    let status = |code: i32| audit("apply --status --json").exits(code).json();
    write_for_root("/etc/audit/systoll-staged.json", &stored("systoll-staged.json"));
    write_for_root(DROP_IN, &stored("00-systoll.conf"));
    auditctl("-D");
    unit::start();
    auditctl("-R /agent.rules");
    has_the_bundle();
    assert!(status(0)["status"] == "active" && status(0)["next_boot"] == "bundle");

    // Each fall-back comes as if the first release had made this boot's load.
    let falls_back = |harm: &dyn Fn()| {
        load("/b/audit.rules");
        shell("rm -r /run/systoll").exits(0);
        put_apply_state(LAST_APPLY);
        harm();
        assert!(unit::start().stdout.contains("loading the original rules"));
        unit::mend_program();
        assert!(!auditctl("-l").contains("never,exit") && status(1)["status"] == "fell-back");
        logs_as_it_should();
        write_for_root(STOCK, &stored("site.rules"));
    };
    falls_back(&|| write_for_root(STOCK, &(stored("site.rules") + "# Edited.\n")));
    falls_back(&|| {
        assert_eq!(status(0)["drop_in_outdated"], true);
        let outcome = || audit("apply --restage --json").exits(0).json()["outcome"].take();
        assert_eq!([outcome(), outcome()], ["staged", "unchanged"]);
        assert_eq!(status(0)["drop_in_outdated"], false);
        fs::remove_file(PROGRAM).unwrap();
    });
    unit::start();
    has_the_bundle();
    audit("apply --unstage").exits(0);
    assert_eq!(status(0)["status"], "none");
}

#[test]
fn what_the_first_release_wrote_still_works() {
    run_in_guest("6.12", Clock::Real, "audit=1", tools, || {
        let _daemon = start_auditd();
        unit::install();
        boot_with(&stored("site.rules"));
        write_for_root("/agent.rules", &stored("agent.rules"));
        auditctl("-R /agent.rules");
        for file in FILES.iter().filter(|file| file.starts_with("bundle/")) {
            write_for_root(&file.replace("bundle/", "/b/"), &stored(file));
        }
        a_bundle_is_applied_attested_and_rolled_back();
        an_apply_is_attested_and_rolled_back();
        an_apply_that_was_cut_short_is_undone();
        a_staged_bundle_loads_and_its_drop_in_is_mended();
    });
}
