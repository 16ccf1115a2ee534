//! What `audit tune` prints.

use std::path::Path;

use serde_json::{Value, json};
use systoll_deploy::bundle::Bundle;
use systoll_rules::calibration::Calibration;
use systoll_rules::cost::HOT_CALLS;
use systoll_rules::describe::{counted, listed};
use systoll_rules::guard::Policy;
use systoll_rules::load::{Load, When};
use systoll_rules::mask::Mask;
use systoll_rules::passes::{DroppedFor, Pass};
use systoll_rules::source::printable;
use systoll_rules::target::Target;
use systoll_rules::tune::{Summary, Tuned};
use systoll_units::time;

use super::Args;
use crate::audit::live::Live;
use crate::audit::{cost, input, target};
use crate::output::table;

pub struct Report<'a> {
    pub tuned: &'a Tuned,
    pub load: &'a Load,
    pub target: &'a Target,
    pub policy: &'a Policy,
    pub args: &'a Args,
    pub file: Option<&'a Path>,
    pub map: Option<&'a Path>,
    pub bundle: Option<(&'a Path, &'a Bundle)>,
    pub calibration: &'a Calibration,
    pub live: Option<&'a Live>,
    /// What the workload pays a second, before and after.
    pub workload_ns: Option<[f64; 2]>,
}

impl Report<'_> {
    pub fn text(&self) -> String {
        let tuned = self.tuned;
        let mut text = format!("Target: {}. Guard level: {}.\n\n{}", self.target, self.policy.level, self.table());
        text += "Costs are modelled: nanoseconds a call above those of one unrelated rule.\n";
        text.extend(self.workload_ns.map(|times| times.map(time)).map(|[before, after]| {
            format!("Audit takes {before} of the workload's CPU time a second before, and {after} after.\n")
        }));
        text += &cost::calibration_note(self.calibration);
        text.extend(
            self.live.map(|live| format!("\n{}", live.text(&["before", "after"].map(str::to_owned), self.calibration))),
        );
        text += "\nPasses\n";
        for pass in Pass::ALL {
            let deed = match tuned.changes.get(pass).copied().unwrap_or(0) {
                _ if self.args.skip.contains(pass) => "switched off".to_owned(),
                _ if tuned.withdrawn.contains(pass) => "taken back, since its work could not be proved".to_owned(),
                0 => "nothing to gain".to_owned(),
                count if *pass == Pass::Guard => {
                    format!("{} {}, for {}", counted(count, "rule"), pass.deed(), counted(tuned.guarded.len(), "call"))
                }
                count => format!("{} {}", counted(count, "rule"), pass.deed()),
            };
            text += &format!("  {pass:14} {deed}\n");
        }
        text.push('\n');
        let refused = |when| self.load.refusals.iter().filter(|refusal| refusal.when == when).count();
        let pinned = |is_wanted: bool| {
            tuned.set.entries.iter().filter(|entry| entry.pinned.is_some() && entry.verbatim == is_wanted).count()
        };
        let tallies = [
            (refused(When::Always), "refused by auditctl and left out"),
            (refused(When::Today), "kept, to load once the target has what is missing"),
            (pinned(false), "kept as written, for want of a fact that the output names"),
            (pinned(true), "kept as written, for --keep-key or --foreign"),
        ];
        text.extend(
            tallies
                .iter()
                .filter(|tally| tally.0 > 0)
                .map(|(count, fate)| format!("{} {fate}.\n", counted(*count, "line"))),
        );
        text.extend(self.forgone());
        text.extend(self.wide_offer());
        text.extend(tuned.cautions.iter().map(|caution| format!("{caution}\n")));
        text += &format!(
            "\nProof: same. The tuned rules log what the source does, assuming that {}.\n",
            printable(&tuned.assumptions.join("; "))
        );
        let shown = |path: &Path| printable(&path.to_string_lossy());
        text.extend(self.file.into_iter().chain(self.map).map(|file| format!("Wrote {}.\n", shown(file))));
        text.extend(self.bundle.map(|(folder, bundle)| {
            format!("Wrote the bundle {}. Its hash, to approve: {}\n", shown(folder), bundle.id())
        }));
        if self.args.output.is_none() && self.map.is_none() && self.bundle.is_none() {
            text += "Nothing was written: add -o FILE.\n";
        }
        text
    }

    fn table(&self) -> String {
        let tuned = self.tuned;
        let all = [
            ("before", Some(&tuned.before)),
            ("after", Some(&tuned.after)),
            ("if wide", tuned.if_wide.as_ref()),
            ("if not scanner-safe", tuned.if_unlisted.as_ref()),
        ];
        let (titles, columns): (Vec<&str>, Vec<&Summary>) =
            all.into_iter().filter_map(|(title, summary)| Some((title, summary?))).unzip();
        let row = |name: &str, cell: &dyn Fn(&Summary) -> String| {
            [name.to_owned()].into_iter().chain(columns.iter().map(|summary| cell(summary))).collect()
        };
        let mut rows: Vec<Vec<String>> = vec![[""].iter().chain(&titles).map(ToString::to_string).collect()];
        rows.push(row("rules", &|summary| summary.rules.to_string()));
        rows.push(row("exit-list entries", &|summary| summary.exit_list_entries.to_string()));
        for (index, hot) in HOT_CALLS.iter().enumerate() {
            rows.push(row(hot.name, &|summary| cost::modelled_cell(&summary.costs[index])));
        }
        table(&rows)
    }

    /// The hot calls that would cost less than they do after this tuning.
    fn cheaper_in(&self, other: &Summary) -> Vec<String> {
        let costs = HOT_CALLS.iter().zip(other.costs).zip(self.tuned.after.costs);
        costs
            .filter(|((_, other), now)| other.modelled_instructions < now.modelled_instructions)
            .map(|((hot, _), _)| hot.name.to_owned())
            .collect()
    }

    fn forgone(&self) -> Option<String> {
        let dearer = self.cheaper_in(self.tuned.if_unlisted.as_ref()?);
        let which = if self.args.keep.baseline.is_empty() { "every rule" } else { "the baseline's rules" };
        let price = match dearer.is_empty() {
            true => "costs these calls nothing".to_owned(),
            false => format!("forgoes some of the gain for {}: see the last column", listed(&dearer)),
        };
        Some(format!("`auditctl -l` still prints {which} as before. That {price}.\n"))
    }

    fn wide_offer(&self) -> Option<String> {
        let gaining = self.cheaper_in(self.tuned.if_wide.as_ref()?);
        Some(match gaining.is_empty() {
            true => "--guard wide would add nothing for these calls.\n".to_owned(),
            false => format!(
                "--guard wide would also speed up {}; their side records (AVC, LOGIN…) would lose their companions.\n",
                listed(&gaining)
            ),
        })
    }

    pub fn json(&self, with_rules: bool) -> Value {
        let tuned = self.tuned;
        let calls = |mask: Mask| mask.iter().map(|nr| self.target.machine.native().show_call(nr)).collect::<Vec<_>>();
        let passes = Pass::ALL.iter().map(|pass| {
            let changed = tuned.changes.get(pass).copied().unwrap_or(0);
            json!({ "name": pass.word(), "enabled": !self.args.skip.contains(pass), "withdrawn": tuned.withdrawn.contains(pass), "rules_changed": changed })
        });
        let dropped = tuned.dropped.iter().map(|dropped| {
            let lines: Vec<_> = dropped.lines.iter().map(|line| &**line).collect();
            match &dropped.reason {
                DroppedFor::Dead => json!({ "lines": lines, "reason": "dead", "by": [] }),
                DroppedFor::Shadowed(by) => json!({ "lines": lines, "reason": "shadowed", "by": by }),
            }
        });
        let pinned = tuned.set.entries.iter().filter_map(|entry| {
            Some(json!({ "line": &*entry.lines[..].first()?.clone(), "reason": entry.pinned.as_ref()? }))
        });
        let [before, after] = [(0, &tuned.before), (1, &tuned.after)].map(|(set, summary)| {
            let mut json = cost::summary_json(summary);
            self.live.iter().for_each(|live| live.add_to(set, &mut json));
            json
        });
        json!({
            "verdict": "same",
            "target": target::to_json(self.target),
            "guard": self.policy.level.word(),
            "calibration": cost::calibration_json(self.calibration),
            "live": self.live.map(|live| live.json(self.calibration)),
            "before": before,
            "after": after,
            "workload": self.workload_ns.map(|[before, after]| json!({ "before_ns_per_second": before, "after_ns_per_second": after })),
            "if_wide": tuned.if_wide.as_ref().map(cost::summary_json),
            "scanner_safe": self.args.keep.keeps_listing(),
            "if_not_scanner_safe": tuned.if_unlisted.as_ref().map(cost::summary_json),
            "passes": passes.collect::<Value>(),
            "guarded_calls": calls(tuned.guarded),
            "lossy_calls": calls(tuned.lossy),
            "refused": input::refusals_json(self.load),
            "dropped": dropped.collect::<Value>(),
            "kept_as_written": pinned.collect::<Value>(),
            "facts_relied_on": tuned.facts_relied_on,
            "assumptions": tuned.assumptions,
            "cautions": tuned.cautions,
            "output": self.file.map(Path::to_string_lossy),
            "map": self.map.map(Path::to_string_lossy),
            "bundle": self.bundle.map(|(folder, bundle)| json!({ "folder": folder.to_string_lossy(), "sha256": bundle.id() })),
            "rules_text": with_rules.then_some(&tuned.text),
        })
    }
}
