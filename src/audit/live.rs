//! The flags and the text of `audit cost --live` and `audit tune --measure`.

use std::path::PathBuf;

use systoll_audit::live::{InUse, Live, Request, Trial};
use systoll_audit::summary::{Modelled, SetCosts};
use systoll_measure::calibrate;
use systoll_rules::calibration::Calibration;
use systoll_rules::cost::HOT_CALLS;
use systoll_text::units::figure;
use systoll_text::{printable, table};

use super::consent::{Consent, DRY_RUN};
use crate::output::{Output, cells};

const HOW_TO_COMPARE: &str = "To time another set here, measure before and after you load it:
    systoll bench -o before.json
    (load the new rules, the way you usually do)
    systoll bench -o after.json
    systoll compare before.json after.json
Or time both on a spare machine of the same kind where audit is off.
";

/// How to time sets on this machine.
#[derive(clap::Args)]
#[command(next_help_heading = "Timing on this machine")]
pub struct LiveFlags {
    #[command(flatten)]
    consent: Consent,
    /// How often each set is loaded anew [default: what fits into 30 s, and at least 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=1000), requires = "timing")]
    loads: Option<u16>,
    /// Time only these calls.
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = HOT_CALLS.map(|hot| hot.name), requires = "timing")]
    calls: Vec<String>,
    /// The CPU to pin to [default: the last one allowed]
    #[arg(long, value_name = "N", requires = "timing")]
    cpu: Option<usize>,
    /// Also calibrate the cost model for this CPU, and save that here.
    #[arg(long, value_name = "FILE", requires = "timing")]
    calibrate: Option<PathBuf>,
    /// Model times for the CPU on which this file was saved by --calibrate.
    #[arg(long, value_name = "FILE", conflicts_with = "calibrate")]
    calibration: Option<PathBuf>,
}

impl LiveFlags {
    pub fn given_calibration(&self) -> anyhow::Result<Calibration> {
        calibrate::open(self.calibration.as_deref())
    }

    pub fn request<'a>(&'a self, output: &'a Output) -> Request<'a> {
        Request {
            dry_run: self.consent.dry_run,
            consent: Box::new(|notice| self.consent.ask(notice, output)),
            loads: self.loads.map(usize::from),
            calls: &self.calls,
            cpu: self.cpu,
            calibrate: self.calibrate.as_deref(),
            messages: output,
        }
    }
}

pub fn modelled_cell(cost: &Modelled, is_logged: bool) -> String {
    if is_logged { "logged".to_owned() } else { format!("{:.0} ns", cost.modelled_ns) }
}

/// With a blank line ahead of it.
pub fn text(live: &Live, sets: &[(&str, &SetCosts)]) -> String {
    match (&live.trial, &live.in_use) {
        (Some(trial), _) => trial_text(trial, sets, &live.fingerprint.cpu_name()),
        (_, Some(in_use)) => in_use_text(in_use),
        _ => format!("\n{}{DRY_RUN}", live.notice.as_deref().unwrap_or_default()),
    }
}

fn with_margin(mean: f64, interval: Option<[f64; 2]>) -> String {
    format!("{mean:.1} ± {:.1}", interval.map_or(f64::NAN, |[_, high]| high - mean))
}

fn trial_text(trial: &Trial, sets: &[(&str, &SetCosts)], cpu: &str) -> String {
    let heading = ["timed, ns", "whole call", "rules", "best load", "worst load", "against the first", ""];
    let mut rows = vec![cells(heading.into_iter().take(if sets.len() > 1 { 7 } else { 5 }))];
    for floor in &trial.floor {
        rows.push(vec![format!("{}, unaudited", floor.call), figure(floor.unaudited_ns)]);
        rows.push(vec!["  one unrelated rule".to_owned(), figure(floor.timed_ns)]);
        for (name, timed) in sets.iter().filter_map(|(name, set)| Some((name, set.timed(&floor.call)?))) {
            let rules = with_margin(timed.timed_rule_ns, timed.timed_rule_interval_ns);
            let mut row = vec![format!("  {}", printable(name)), figure(timed.timed_ns), rules];
            row.extend(
                [f64::min, f64::max].map(|pick| figure(timed.timed_loads_ns.iter().copied().fold(f64::NAN, pick))),
            );
            row.extend(
                timed
                    .versus_first
                    .iter()
                    .flat_map(|it| [with_margin(it.difference_ns, it.interval_ns), it.verdict.to_string()]),
            );
            rows.push(row);
        }
    }
    format!(
        "\n{}Timed on {} over {} loads of each set, with every path that the rules name in place; ± is a 95% interval.\n\
         The cost of writing records is left out. Audit is off again.\n",
        table(&rows),
        printable(cpu),
        trial.loads
    )
}

fn in_use_text(InUse { reason, loaded }: &InUse) -> String {
    let mut rows = vec![cells(["under the loaded rules", "whole call, timed", "rules, modelled"])];
    for call in &loaded.calls {
        let modelled = call.modelled.as_ref().map_or(String::new(), |cost| modelled_cell(cost, cost.logged));
        rows.extend(call.timed_ns.map(|ns| vec![call.call.clone(), format!("{} ns", figure(ns)), modelled]));
    }
    format!(
        "\nAudit is in use here ({reason}), so no set was loaded and nothing was changed.\n\n{}\n{HOW_TO_COMPARE}",
        table(&rows)
    )
}
