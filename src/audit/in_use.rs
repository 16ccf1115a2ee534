//! `--live` where audit is in use: the probes run under the loaded rules, and nothing changes.

use serde_json::{Value, json};
use systoll_measure::Probe;
use systoll_measure::bench::Plan;
use systoll_measure::loaded::{self, Loaded};
use systoll_measure::results::{Method, Run};
use systoll_rules::calibration::Calibration;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::{HOT_CALLS, Model};
use systoll_rules::set::RuleSet;
use systoll_rules::tune::Summary;
use systoll_units::figure;

use super::cost::{modelled_cell, summary_json};
use crate::output::{Output, table};

const PROCESSES: usize = 16;
const SECONDS: f64 = 0.3;
const HOW_TO_COMPARE: &str = "To time another set here, measure before and after you load it:
    systoll bench -o before.json
    (load the new rules, the way you usually do)
    systoll bench -o after.json
    systoll compare before.json after.json
Or time both on a spare machine of the same kind where audit is off.
";

pub struct InUse {
    reason: String,
    pub run: Run,
    set: Option<RuleSet>,
}

impl InUse {
    pub fn measure(
        loaded: &Loaded,
        reason: String,
        probes: &[Probe],
        cpu: usize,
        output: &Output,
    ) -> anyhow::Result<InUse> {
        // These two do no work of their own, so the model is calibrated by them.
        let mut probes = [probes, &[Probe::Getpid, Probe::Invalid]].concat();
        probes.sort();
        probes.dedup();
        let plan = Plan {
            probes,
            processes: PROCESSES,
            seconds: SECONDS,
            cpu: Some(cpu),
            folder: std::env::temp_dir(),
            tails: false,
            allow_logged: false,
        };
        let run = plan.run(Method::Timed, &|done, total| output.progress("timing", done, total))?;
        run.skipped.iter().for_each(|one| output.warn(&format!("{} was left out: {}", one.probe, one.reason)));
        Ok(InUse { reason, run, set: loaded.set() })
    }

    fn summary(&self, calibration: &Calibration) -> Option<Summary> {
        let (set, target) = self.set.as_ref().zip(loaded::running_target())?;
        let tables = target.call_tables(Kernels::Target);
        Some(Summary::of(set, &Model::new(set, &target, &tables, calibration)))
    }

    fn timed_ns(&self, call: &str) -> Option<f64> {
        self.run.results.iter().find(|result| result.probe == call).map(|result| result.quiet_ns)
    }

    pub fn json(&self, calibration: &Calibration) -> Value {
        let mut loaded = self.summary(calibration).map_or_else(
            || json!({ "calls": HOT_CALLS.map(|hot| json!({ "call": hot.name })) }),
            |summary| summary_json(&summary),
        );
        for (index, hot) in HOT_CALLS.iter().enumerate() {
            loaded["calls"][index]["timed_ns"] = json!(self.timed_ns(hot.name));
        }
        json!({ "mode": "in-use", "reason": self.reason, "loaded": loaded })
    }

    pub fn text(&self, calibration: &Calibration) -> String {
        let summary = self.summary(calibration);
        let mut rows =
            vec![["under the loaded rules", "whole call, timed", "rules, modelled"].map(str::to_owned).to_vec()];
        for (index, hot) in HOT_CALLS.iter().enumerate() {
            let modelled = summary.as_ref().map_or(String::new(), |summary| modelled_cell(&summary.costs[index]));
            rows.extend(
                self.timed_ns(hot.name).map(|ns| vec![hot.name.to_owned(), format!("{} ns", figure(ns)), modelled]),
            );
        }
        format!(
            "Audit is in use here ({}), so no set was loaded and nothing was changed.\n\n{}\n{HOW_TO_COMPARE}",
            self.reason,
            table(&rows)
        )
    }
}
