//! Public rule sets and pairs with a real kernel's verdict. They are not ours to ship, so these tests are
//! run only by `scripts/test-corpus FOLDER`, where the folder holds `corpus/*.rules` and `pairs.txt`.

mod common;

use std::path::{Path, PathBuf};

use common::{SERIES, Scratch, kernel, rule_files, rules_of};
use serde_json::Value;

fn folder() -> PathBuf {
    std::env::var_os("SYSTOLL_CORPUS").expect("SYSTOLL_CORPUS is not set: run scripts/test-corpus FOLDER").into()
}

fn corpus() -> Vec<PathBuf> {
    rule_files(&folder().join("corpus"))
}

fn is_quick() -> bool {
    std::env::var_os("SYSTOLL_CORPUS_QUICK").is_some()
}

/// Each pair's title, exit code and scratch folder, with the sets as `a` and `b`. Their verdicts are for each set
/// loaded alone, which is what `--guard safe` asks.
fn pairs() -> Vec<(String, i32, Scratch)> {
    let pair = |(title, [a, b]): (String, [String; 2])| {
        let scratch = Scratch::with(&["/srv/a/", "/etc/hosts"]);
        scratch.write("a", a);
        scratch.write("b", b);
        let code = i32::from(title.starts_with("different"));
        (title, code, scratch)
    };
    common::pairs(&folder()).into_iter().map(pair).collect()
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn covers_decides_every_file_against_itself_and_joined_with_any_other() {
    let (files, mut verdicts, mut open) = (corpus(), [0; 2], Vec::new());
    for (at, file) in files.iter().enumerate() {
        let scratch = Scratch::staged_for(file);
        std::os::unix::fs::symlink("usr/bin", scratch.path("root/bin")).ok();
        let others = files.iter().cycle().skip(at).take(if is_quick() { 2 } else { files.len() });
        for other in others {
            // A `-D` would leave nothing of the first file, and after `-e 2` the second would not load.
            let rules = |file: &Path| {
                let text = std::fs::read_to_string(file).unwrap();
                let is_kept = |line: &&str| !["-D", "-e"].iter().any(|option| line.starts_with(option));
                text.lines().filter(is_kept).map(|line| format!("{line}\n")).collect::<String>()
            };
            scratch.write("joined", format!("-i\n{}{}", rules(file), rules(other)));
            let rules = if other == file { "source.rules --keep-going" } else { "joined" };
            let run = scratch.audit(&format!("diff --covers source.rules {rules}"));
            match run.code {
                0 => verdicts[0] += 1,
                1 if other != file => verdicts[1] += 1,
                _ => open.push(format!("{} with {}: {}", file.display(), other.display(), run.stdout)),
            }
        }
    }
    println!("{} are covered, and {} not", verdicts[0], verdicts[1]);
    assert!(open.is_empty(), "{}", open.join("\n"));
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn diff_gets_every_pair_right() {
    for (title, code, scratch) in pairs() {
        for words in ["diff a b", "diff b a", "diff a b --kernel 7.3"] {
            assert_eq!(scratch.audit(&format!("{words} --guard safe")).code, code, "{words}: {title}");
        }
    }
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn every_file_is_tuned_proved_and_stable() {
    let targets = [
        "",
        "--auditctl 2.8",
        "--auditctl 4.0.2",
        "--auditctl 4.2 --kernel 7.3",
        "--kernel 4.18",
        "--arch aarch64",
        "--arch s390x",
        "--arch ppc64le",
    ];
    for (index, file) in corpus().into_iter().enumerate() {
        // The other targets take turns.
        let targets = if is_quick() { &[targets[0], targets[1 + index % (targets.len() - 1)]][..] } else { &targets };
        let bare = Scratch::new();
        bare.write("source.rules", std::fs::read(&file).unwrap());
        for (scratch, targets) in [(Scratch::staged_for(&file), targets), (bare, &targets[..usize::from(!is_quick())])]
        {
            for flags in targets.iter().flat_map(|target| {
                ["none", "safe", "wide"].map(|level| format!("{target} --guard {level} --keep-going"))
            }) {
                let context = format!("{} {flags}", file.display());
                let report = scratch.audit(&format!("tune source.rules -o once --bundle b {flags}"));
                assert!(report.code == 0 && !report.stderr.contains("taken back"), "{context}: {report:#?}");
                for tuned in ["once", "b/audit.rules"] {
                    let diff = scratch.audit(&format!("diff source.rules {tuned} {flags}"));
                    assert_eq!(diff.code, 0, "{context}\n{}", diff.stdout);
                }
                scratch.audit(&format!("tune once -o twice {flags}")).exits(0);
                assert_eq!(rules_of(&scratch.read("once")), rules_of(&scratch.read("twice")), "{context}");
            }
        }
    }
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_kernel_agrees_on_every_pair() {
    for (title, code, scratch) in pairs() {
        let run = scratch.audit("verify a b --json --guard safe");
        assert_eq!(run.code, code, "{title}\n{}{}", run.stdout, run.stderr);
        assert_eq!(run.json()["model_disagreements"], serde_json::json!([]), "{title}");
    }
}

/// The probes are aimed at each dead rule as it would be on its own, and then made under the whole set.
#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn no_rule_that_lint_calls_dead_fires() {
    let mut total = 0;
    for file in corpus() {
        let scratch = Scratch::staged_for(&file);
        let findings = scratch.audit("lint source.rules --keep-going --json").json()["findings"].take();
        let dead: Vec<&Value> = findings.as_array().unwrap().iter().filter(|finding| finding["dead"] == true).collect();
        if dead.is_empty() {
            continue;
        }
        let lines = dead.iter().rev().map(|finding| format!("{}\n", finding["text"].as_str().unwrap()));
        scratch.write("dead.rules", lines.collect::<String>());
        let found = scratch.audit("verify source.rules dead.rules --keep-going --json").json();
        assert_eq!(found["model_disagreements"], serde_json::json!([]), "{}", file.display());
        let unfired = |side: &str| found[side]["unfired"].as_array().unwrap();
        for finding in &dead {
            assert!(
                unfired("a").iter().any(|rule| rule["line"]["line"] == finding["line"]),
                "{}: {finding}",
                file.display()
            );
        }
        println!(
            "{}: {} dead rules, of which {} fire on their own",
            file.display(),
            dead.len(),
            dead.len() - unfired("b").len()
        );
        total += dead.len();
    }
    assert!(total > 0);
}

/// A verdict of "same" includes that the loader's refusals were auditctl's, and that the interpreter was right.
fn failure_to_verify(file: &Path, tuned: &str, kernel: &Path, flags: &str) -> Option<String> {
    let scratch = Scratch::staged_for(file);
    scratch.audit(&format!("tune source.rules -o plain --bundle b {flags}")).exits(0);
    let run = scratch.audit(&format!("verify source.rules {tuned} {flags} --kernel-image {}", kernel.display()));
    let report = format!(
        "== {} ({tuned} {flags}) on {}: exit {}\n{}{}",
        file.display(),
        kernel.display(),
        run.code,
        run.stdout,
        run.stderr
    );
    println!("{report}");
    (run.code != 0).then_some(report)
}

/// Every file on every kernel. The levels take turns, so that each file gets both.
#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_kernel_finds_no_difference_after_tuning() {
    let (mut failed, kernels) = (Vec::new(), SERIES.map(kernel));
    for (turn, kernel) in kernels.iter().enumerate() {
        for (index, file) in corpus().iter().enumerate() {
            let level = ["safe", "wide"][(turn + index) % 2];
            failed.extend(failure_to_verify(file, "b/audit.rules", kernel, &format!("--keep-going --guard {level}")));
        }
    }
    assert!(failed.is_empty(), "{}", failed.concat());
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn every_profile_is_tuned_into_something_that_can_be_reviewed() {
    for profile in common::profiles(&folder()) {
        let scratch = Scratch::staged_for(&profile);
        let size: u64 = rule_files(&profile).iter().map(|file| file.metadata().unwrap().len()).sum();
        for target in ["", "--kernel 5.14 --auditctl 3.1.5", "--kernel 4.18 --auditctl 3.1.2", "--auditctl 4.0.2"] {
            let context = format!("{} {target}", profile.display());
            let run =
                scratch.audit(&format!("tune {} -o plain --bundle b --json {target}", profile.display())).exits(0);
            let report = run.json();
            assert!(!run.stderr.contains("taken back"), "{context}: {}", run.stderr);
            for (form, file) in [("as_file", "plain"), ("as_bundle", "b/audit.rules")] {
                let costs = |set: &str| -> Vec<f64> {
                    let calls = report[set]["calls"].as_array().unwrap().iter();
                    calls.map(|call| call["modelled_instructions"].as_f64().unwrap()).collect()
                };
                assert!(costs(form).iter().zip(costs("before")).all(|(after, before)| *after < before), "{context}");
                assert!(scratch.read(file).len() as u64 <= 2 * size, "{context}: {file}");
            }
            let plain = scratch.read("plain");
            let lists = rules_of(&plain).into_iter().flat_map(|line| line.split(" -S ").skip(1));
            let mut calls = lists.flat_map(|rest| rest.split(' ').next().unwrap().split(','));
            assert!(calls.all(|call| call.parse::<u32>().is_err()), "{context}: {plain}");
        }
    }
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_kernel_confirms_every_profile() {
    let (mut failed, kernels) = (Vec::new(), SERIES.map(kernel));
    for (index, profile) in common::profiles(&folder()).iter().enumerate() {
        for (turn, tuned) in ["plain", "b/audit.rules"].into_iter().enumerate() {
            failed.extend(failure_to_verify(profile, tuned, &kernels[(index + turn) % kernels.len()], ""));
        }
    }
    assert!(failed.is_empty(), "{}", failed.concat());
}

/// Every profile and five files. The releases of auditctl take turns.
fn confirm_tuning_on(turn: usize) {
    const FILES: [&str; 5] =
        ["alphagov", "cac-open-o-creat", "elastic-auditbeat-64", "neo23x0", "vmware-stig-ubuntu2204"];
    let (files, platform) = (FILES.map(|name| folder().join(format!("corpus/{name}.rules"))), common::PLATFORMS[turn]);
    let mut failed = Vec::new();
    for (index, set) in common::profiles(&folder()).iter().chain(&files).enumerate() {
        let auditctl = ["3.0", "4.0", "4.2"][(index + turn) % 3];
        let run = Scratch::staged_for(set).verify_tuning(platform, auditctl, "");
        let found = run.json();
        let (events, disagreements) = (&found["events"], &found["model_disagreements"]);
        println!(
            "{} on {platform:?}, auditctl {auditctl}: exit {}, {events} events, {disagreements}",
            set.display(),
            run.code
        );
        failed.extend((run.code != 0).then_some(run.stdout));
    }
    assert!(failed.is_empty(), "{}", failed.concat());
}

macro_rules! on_platforms {
    ($($name:ident = $turn:literal)*) => {$(
        #[test]
        #[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
        fn $name() {
            confirm_tuning_on($turn);
        }
    )*};
}

on_platforms!(the_kernel_5_10_confirms = 0 the_kernel_6_1_confirms = 1 the_kernel_6_12_confirms = 2 the_kernel_7_3_confirms = 3 the_kernel_for_aarch64_confirms = 4);
