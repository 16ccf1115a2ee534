//! How far `bill` can be trusted, and what it costs. All of it is timed.
//!
//! `scripts/bench-bill RULES OTHER-RULES [PART…]`. It needs root on a machine where audit is unused, and exits 1 if a goal is missed.

#[path = "../../tests/common/mod.rs"]
mod common;

mod peers;
mod price;
mod servers;

use std::path::PathBuf;
use std::process::ExitCode;

use servers::Kind;
use systoll_stats::Estimate;

type Part = fn(&[PathBuf]) -> Vec<bool>;
const PARTS: [(&str, Part); 5] = [
    ("redis", |sets| price::of_server(Kind::Redis, sets)),
    ("postgres", |sets| price::of_server(Kind::Postgres, sets)),
    ("cold", price::of_others),
    ("overhead", peers::overhead),
    ("agreement", peers::agreement),
];

/// The mean, and half of its 95% interval.
fn mean_of(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let estimate = Estimate::of(&Vec::from_iter(values));
    [estimate.mean, estimate.interval(0.95).map_or(0.0, |interval| interval.high - estimate.mean)]
}

fn main() -> ExitCode {
    systoll_measure::serve_if_helper();
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (sets, wanted) = words.split_at_checked(2).expect("name two rule sets");
    let sets = Vec::from_iter(sets.iter().map(PathBuf::from));
    let parts = PARTS.iter().filter(|part| wanted.is_empty() || wanted.iter().any(|word| word == part.0));
    let goals: Vec<bool> = parts.flat_map(|part| part.1(&sets)).collect();
    if goals.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
