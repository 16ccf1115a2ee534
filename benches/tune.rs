//! What tuning saves, counted in the guest, and what tuning and linting themselves cost.
//!
//! `cargo bench --bench tune -- FOLDER` takes the x86 rule files in the folder that have 50 rules or more, and
//! `shape-37.rules`. Without a folder it takes the example. `--times` leaves the counts out. It exits 1 if a
//! target is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use common::{Scratch, report_goal};

const CALLS: [&str; 5] = ["getpid", "futex", "read", "stat", "open+close"];
/// The defaults, then the same with the flags that give up some of the proof's reach.
const LEVELS: [(&str, &str); 4] = [
    ("safe", "--guard safe"),
    ("wide", "--guard wide"),
    ("safe+", "--guard safe --only-this-kernel"),
    ("wide+", "--guard wide --only-this-kernel --assume-nameless read,close"),
];
const MOST_DEARER: f64 = 1.02;

#[derive(Clone, Copy)]
enum Goal {
    /// Of rule cost, on every set.
    Instructions(f64),
    /// The geometric mean of after ÷ before.
    Share(f64),
}

/// For each call, at `safe` and at `wide`.
const GOALS: [[Goal; 2]; 5] = {
    use Goal::{Instructions, Share};
    [
        [Instructions(120.0); 2],
        [Instructions(120.0); 2],
        [Share(0.30), Instructions(120.0)],
        [Share(0.28), Share(0.20)],
        [Share(0.58), Share(0.50)],
    ]
};

/// Instructions above the floor and in all, for each call: before, then at each level.
type Counts = Vec<[(f64, f64); CALLS.len()]>;

fn count(file: &Path) -> Counts {
    let scratch = Scratch::staged_for(file);
    for (name, flags) in LEVELS {
        scratch.audit(&format!("tune source.rules --keep-going {flags} -o {name}")).exits(0);
    }
    let kernel = common::kernels()
        .into_iter()
        .find(|path| path.to_string_lossy().contains("vmlinuz-6.12."))
        .expect("no 6.12 kernel");
    let sets = LEVELS.map(|level| level.0).join(" ");
    let result = scratch
        .audit(&format!("cost --guest --json --keep-going --kernel-image {} source.rules {sets}", kernel.display()))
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
    println!("Instructions above the one-rule floor, counted under emulation: before, safe, wide, safe+, wide+\n");
    println!("{:28}{}", "", CALLS.map(|call| format!("{call:>32}")).concat());
    for (file, counts) in files.iter().zip(&counts) {
        let cells = (0..CALLS.len())
            .map(|call| format!("  {}", counts.iter().map(|set| format!("{:6}", set[call].0)).collect::<String>()));
        println!("{:28}{}", file.file_stem().unwrap().to_string_lossy(), cells.collect::<String>());
    }
    println!();

    let mut all_met = true;
    for (call, name) in CALLS.iter().enumerate() {
        for (level, (level_name, _)) in LEVELS.iter().enumerate() {
            let pairs = || counts.iter().map(|counts| (counts[0][call], counts[level + 1][call]));
            let share =
                (pairs().map(|(before, after)| (after.0 / before.0).ln()).sum::<f64>() / counts.len() as f64).exp();
            let most = pairs().map(|(_, after)| after.0).fold(0.0, f64::max);
            let dearest = pairs().map(|(before, after)| after.1 / before.1).fold(0.0, f64::max);
            let (goal, is_met) = match GOALS[call][level % 2] {
                Goal::Instructions(limit) => (format!("at most {limit}"), most <= limit),
                Goal::Share(limit) => (format!("at most {:.0}%", limit * 100.0), share <= limit),
            };
            let line = format!(
                "{name:11}{level_name:6} {:5.1}% left, at most {most:5}, whole call at worst {dearest:.3}×; {goal}",
                share * 100.0
            );
            all_met &= report_goal(line, is_met && dearest <= MOST_DEARER);
        }
    }
    all_met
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
    let files: Vec<PathBuf> = match std::env::args().skip(1).find(|arg| !arg.starts_with("--")) {
        Some(folder) => {
            let is_wanted = |file: &PathBuf| {
                (size(file) >= 50 && !file.to_string_lossy().contains("arm64")) || file.ends_with("shape-37.rules")
            };
            common::rule_files(folder.as_ref()).into_iter().filter(is_wanted).collect()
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
    met.push(std::env::args().any(|arg| arg == "--times") || report_counts(&files));
    ExitCode::from(u8::from(met.contains(&false)))
}
