//! What tuning saves, counted in the guest, and what tuning and linting themselves cost.
//!
//! `cargo bench --bench tune -- FOLDER` takes the hardened servers in `FOLDER/profiles`, and from `FOLDER/corpus` the
//! x86 rule files that have 50 rules or more, and `shape-37.rules`. Without a folder it takes the example. `--times`
//! leaves the counts out. It exits 1 if a call gets dearer or a target is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use common::{Scratch, report_goal};

const CALLS: [&str; 6] = ["getpid", "futex", "read", "write", "stat", "open+close"];
/// After the source and the default plain file come these bundles. The last two give up some of the proof's reach.
const BUNDLES: [(&str, &str); 5] = [
    ("bundle", ""),
    ("safe", "--guard safe"),
    ("wide", "--guard wide"),
    ("safe+", "--guard safe --only-this-kernel"),
    ("wide+", "--guard wide --only-this-kernel --assume-nameless read,close"),
];
/// The loop's own count varies by this much.
const NOISE_INSTRUCTIONS: f64 = 1.0;
/// Of rule cost, for a call behind a guard: 120, and 8 to walk past an `-A` rule, which stays ahead of it.
const GUARDED_INSTRUCTIONS: f64 = 128.0;

fn set_names() -> Vec<&'static str> {
    ["source.rules", "plain"].into_iter().chain(BUNDLES.map(|bundle| bundle.0)).collect()
}

/// For each set, each call's instructions above the floor and in all.
type Counts = Vec<[(f64, f64); CALLS.len()]>;

fn count(rules: &Path) -> Counts {
    let scratch = Scratch::staged_for(rules);
    scratch.audit("tune source.rules --keep-going -o plain").exits(0);
    BUNDLES.iter().for_each(|(name, flags)| scratch.tune_as_bundle(name, flags));
    let kernel = common::kernel("6.12");
    let sets = set_names().join(" ");
    let result = scratch
        .audit(&format!("cost --guest --json --keep-going --kernel-image {} {sets}", kernel.display()))
        .exits(0)
        .json();
    let of_set = |set: &serde_json::Value| {
        CALLS.map(|name| {
            let call = set["calls"].as_array().unwrap().iter().find(|call| call["call"] == name).unwrap();
            (call["counted_rule_instructions"].as_f64().unwrap(), call["counted_instructions"].as_f64().unwrap())
        })
    };
    result["sets"].as_array().unwrap().iter().map(of_set).collect()
}

fn report_counts(files: &[PathBuf]) -> bool {
    // Counts do not depend on the load, so two guests can run at once.
    let counts: Vec<Counts> = std::thread::scope(|scope| {
        let halves: Vec<_> = files
            .chunks(files.len().div_ceil(2))
            .map(|half| scope.spawn(|| half.iter().map(|file| count(file)).collect::<Vec<_>>()))
            .collect();
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    let row = |name: &str, cells: [String; CALLS.len()]| {
        println!("{name:28}{}", cells.map(|cell| format!("{cell:>15}")).concat());
    };
    println!("\nInstructions above the one-rule floor, and of the whole call, counted under emulation");
    for (file, counts) in files.iter().zip(&counts) {
        row(&file.file_stem().unwrap().to_string_lossy(), CALLS.map(str::to_owned));
        for (name, set) in set_names().iter().zip(counts) {
            row(&format!("  {name}"), set.map(|(rules, whole)| format!("{rules:6} {whole:6}")));
        }
    }
    println!("\nRule cost left: the geometric mean of after ÷ before");
    let pairs = |set: usize, call: usize| counts.iter().map(move |counts| (counts[0][call].0, counts[set][call].0));
    let tuned = || set_names().into_iter().enumerate().skip(1);
    for (set, name) in tuned() {
        let logarithms = |call| pairs(set, call).map(|(before, after)| (after / before).ln()).sum::<f64>();
        row(name, std::array::from_fn(|call| format!("{:.1}%", 100.0 * (logarithms(call) / files.len() as f64).exp())));
    }
    let all = tuned().flat_map(|(set, _)| (0..CALLS.len()).flat_map(move |call| pairs(set, call)));
    let worst = all.map(|(before, after)| after - before).fold(f64::MIN, f64::max);
    let guarded = tuned().skip(2).flat_map(|(set, _)| pairs(set, 0).chain(pairs(set, 1)));
    let most = guarded.map(|(_, after)| after).fold(0.0, f64::max);
    report_goal(format!("no call is dearer: at worst {worst:+} instructions"), worst <= NOISE_INSTRUCTIONS)
        & report_goal(
            format!("behind a guard, getpid and futex pay at most {most}; goal {GUARDED_INSTRUCTIONS}"),
            most <= GUARDED_INSTRUCTIONS,
        )
}

/// The least of five runs.
fn report_time(verb: &str, name: &str, file: &Path, most_seconds: f64, most_megabytes: f64) -> bool {
    let scratch = Scratch::staged_for(file);
    let tune =
        scratch.command(&format!("{verb} source.rules --keep-going {}", if verb == "tune" { "-o tuned" } else { "" }));
    let runs = (0..5).map(|_| {
        let (run, seconds, megabytes) = common::timed(&tune);
        let has_ended_well = run.code == 0 || (run.code == 1 && verb == "lint");
        assert!(has_ended_well && !run.stdout.contains("taken back") && !run.stderr.contains("outgrew"), "{run:#?}");
        (seconds, megabytes)
    });
    let (seconds, megabytes) = runs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    report_goal(
        format!(
            "{verb} {name}: {seconds:.2} s and {megabytes:.0} MB, timed; at most {most_seconds} s and {most_megabytes} MB"
        ),
        seconds <= most_seconds && megabytes <= most_megabytes,
    )
}

fn main() -> ExitCode {
    let scratch = Scratch::new();
    let size = |file: &PathBuf| {
        std::fs::read_to_string(file)
            .unwrap()
            .lines()
            .filter(|line| ["-a", "-A", "-w"].iter().any(|verb| line.starts_with(verb)))
            .count()
    };
    let folder = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).map(PathBuf::from);
    let files: Vec<PathBuf> = match &folder {
        Some(folder) => {
            let is_wanted = |file: &PathBuf| {
                (size(file) >= 50 && !file.to_string_lossy().contains("arm64")) || file.ends_with("shape-37.rules")
            };
            common::rule_files(&folder.join("corpus")).into_iter().filter(is_wanted).collect()
        }
        None => {
            let parts = common::rule_files(common::EXAMPLE.as_ref())
                .into_iter()
                .map(|file| std::fs::read_to_string(file).unwrap());
            scratch.write("hardened.rules", parts.collect::<String>());
            vec![scratch.path("hardened.rules")]
        }
    };
    scratch.write("synthetic.rules", common::synthetic::rules(5000, 1));
    let largest = files.iter().max_by_key(|file| size(file)).unwrap();
    let mut met = Vec::new();
    for verb in ["tune", "lint"] {
        met.push(report_time(verb, &largest.file_name().unwrap().to_string_lossy(), largest, 0.3, 100.0));
        met.push(report_time(verb, "5,000 synthetic rules", &scratch.path("synthetic.rules"), 5.0, 500.0));
    }
    if !std::env::args().any(|arg| arg == "--times") {
        met.extend(folder.map(|folder| report_counts(&common::profiles(&folder))));
        met.push(report_counts(&files));
    }
    ExitCode::from(u8::from(met.contains(&false)))
}
