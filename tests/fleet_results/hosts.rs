//! Invented hosts for the tests and the benchmark: one real run of `bench`, with other times and fingerprints.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub name: &'a str,
    pub kernel: &'a str,
    pub cpu: &'a str,
    pub rules: &'a str,
    /// Of each probe's time, by its name.
    pub factor: &'a dyn Fn(&str) -> f64,
}

pub const USUAL: Host<'static> = Host { name: "", kernel: "6.12.0", cpu: "EPYC", rules: "old", factor: &|_| 1.0 };

impl Host<'_> {
    /// Each time also strays by up to 2%.
    pub fn run(&self, real: &Value, random: &mut fastrand::Rng) -> Value {
        let mut run = real.clone();
        let fingerprint = &mut run["fingerprint"];
        fingerprint["kernel"]["release"] = json!(self.kernel);
        fingerprint["cpu"]["model"] = json!(self.cpu);
        fingerprint["audit"]["rules_sha256"] = json!(self.rules);
        fingerprint["boot_id"] = json!(self.name);
        for result in run["results"].as_array_mut().unwrap() {
            let factor =
                (self.factor)(result["probe"].as_str().unwrap()) * (1.0 + 0.02 * (random.f64() - random.f64()));
            result["quiet_ns"] = json!(result["quiet_ns"].as_f64().unwrap() * factor);
        }
        run
    }
}
