//! The commands that follow a workload of many processes: `bill`, the waits of `why`, and how they all choose one.
//! Whatever watches a kernel does so in a guest, whose clock counts instructions.

#[path = "../common/mod.rs"]
mod common;
mod counts;
mod prices;
mod saved;
mod selection;
mod waits;

use serde_json::Value;

#[track_caller]
fn result(words: &str) -> Value {
    common::inside::systoll(&format!("--json {words}")).exits(0).json()
}

#[track_caller]
fn assert_near(found: f64, due: f64, tolerance: f64, whole: &Value) {
    assert!((found / due - 1.0).abs() <= tolerance, "{found} is not near {due}: {whole}");
}
