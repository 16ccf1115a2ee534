//! Whole rule sets: `apply` loads what auditctl does, and scanner-safe tuning keeps what `auditctl -l` prints.

use std::fs;
use std::path::{Path, PathBuf};

use systoll_guest::Clock;
use systoll_referee::job::{rules_text, unlocked};
use systoll_rules::source::Source;

use crate::common::auditd::{in_each_stage, start_auditd, tool, with_sets, write_for_root};
use crate::common::inside::{auditctl, run_in_guest};
use crate::common::{self, Scratch, rule_files};
use crate::{audit, install_auditctl, state};

const MAX_GETPID_INSTRUCTIONS: f64 = 120.0;
/// For each `-A` rule, which stays ahead of the guard.
const WALK_INSTRUCTIONS: f64 = 8.0;

/// For systoll to start its watchdog and auditctl. A set that watches one of these has it staged as a file.
fn let_programs_start() {
    for folder in ["/lib64", "/proc", "/usr", "/usr/sbin", "/run", "/var", "/var/lib"] {
        let _ = fs::remove_file(folder);
        fs::create_dir_all(folder).unwrap();
    }
    std::os::unix::fs::symlink("/tools/systoll/loader", "/lib64/ld-linux-x86-64.so.2").unwrap();
    rustix::mount::mount("none", "/proc", "proc", rustix::mount::MountFlags::empty(), None).unwrap();
}

/// How many lines were listed.
fn check_set(source: &Source) -> usize {
    let_programs_start();
    install_auditctl();
    write_for_root("/set.rules", &unlocked(&rules_text(source, true)));
    audit("tune /set.rules --scanner-safe --guard safe --allow-dearer -o /safe.rules").exits(0);
    tool("auditctl", "-R /set.rules");
    let (by_auditctl, listing) = (state(), auditctl("-l"));

    assert_eq!(audit("apply /set.rules --json").exits(0).json()["foreign"], serde_json::json!([]));
    assert!(state().is_listed_as(&by_auditctl), "{}", audit("show").stdout);
    audit("apply /safe.rules --guard safe --replace /set.rules").exits(0);
    let (applied, tuned_listing) = (state(), auditctl("-l"));
    let lost: Vec<&str> = listing.lines().filter(|line| !tuned_listing.lines().any(|kept| kept == *line)).collect();
    assert!(lost.is_empty(), "{lost:#?}");
    auditctl("-D");
    tool("auditctl", "-R /safe.rules");
    assert!(state().is_listed_as(&applied));
    auditctl("-D");
    listing.lines().count()
}

fn check_every_set() -> String {
    let _daemon = start_auditd();
    let lines = in_each_stage(|_, source, _| check_set(source));
    format!("{} sets; all {} listed lines are still listed", lines.len(), lines.iter().sum::<usize>())
}

fn corpus() -> Vec<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("SYSTOLL_CORPUS").expect("run scripts/test-corpus FOLDER"));
    rule_files(&folder.join("corpus"))
}

#[test]
fn our_own_sets_keep_their_listing() {
    let files = ["examples/hardened/50-files.rules", "tests/data/loaded/corners.rules"];
    let sets = || with_sets(files.map(|file| Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).into());
    run_in_guest("6.1", Clock::Real, "audit=1", sets, check_every_set);
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_corpus_keeps_its_listing() {
    run_in_guest("6.12", Clock::Real, "audit=1 --ignored", || with_sets(corpus()), check_every_set);
}

/// A count of instructions is the same in every run.
#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_corpus_gets_a_cheap_getpid_all_the_same() {
    for file in corpus() {
        let scratch = Scratch::staged_for(&file);
        scratch.audit("tune source.rules --keep-going --scanner-safe --guard safe --allow-dearer -o safe").exits(0);
        let kernel = common::kernel("6.12");
        let cost =
            scratch.audit(&format!("cost --guest safe --json --kernel-image {}", kernel.display())).exits(0).json();
        let getpid = cost["sets"][0]["calls"].as_array().unwrap().iter().find(|call| call["call"] == "getpid").unwrap();
        let counted = getpid["counted_rule_instructions"].as_f64().unwrap();
        println!("{}: {counted}", file.display());
        let ahead = scratch.read("safe").lines().filter(|line| line.starts_with("-A")).count();
        assert!(counted <= MAX_GETPID_INSTRUCTIONS + WALK_INSTRUCTIONS * ahead as f64);
    }
}
