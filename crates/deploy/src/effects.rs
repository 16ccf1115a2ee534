//! What a plan would do to the log.

use std::collections::HashSet;

use anyhow::ensure;
use systoll_rules::guard::Policy;
use systoll_rules::hide::{Hidden, hidden, looks_like_guard};
use systoll_rules::prove::{Change, Proof, Question, REQUIRES_NOTHING};
use systoll_rules::rule::{Action, List, Rule};
use systoll_rules::set::RuleSet;
use systoll_rules::{describe, wire};
use systoll_text::counted;

use crate::plan::{Plan, Planner, quoted};

fn logs(rule: &Rule) -> bool {
    rule.action == Action::Always && rule.list.is_counted()
}

fn in_words(found: &Hidden) -> String {
    format!("{} loses {} to {}", quoted(&found.rule), describe::calls(&found.calls, 6), found.by.lines[0].place())
}

fn indented(found: &[Hidden]) -> String {
    found.iter().map(|found| format!("\n    {}", in_words(found))).collect()
}

impl Planner<'_> {
    /// That a guard hides a rule already is no excuse. An exception in the machine's own files is one.
    fn is_stray_guard(&self, rule: &Rule) -> bool {
        looks_like_guard(rule, self.target.machine.native())
            && !self.replaced.iter().any(|load| load.set.rules().any(|own| own == rule))
    }

    /// Fails if a new rule would drop events of a foreign one.
    pub fn check_hides_nothing(&self, plan: &Plan) -> anyhow::Result<()> {
        let foreign: HashSet<&Rule> = plan.foreign.iter().map(|entry| &entry.rule).collect();
        if !foreign.iter().any(|rule| logs(rule)) {
            return Ok(());
        }
        let part = |side: usize| {
            let counts =
                |rule: &Rule| foreign.contains(rule) || !(logs(rule) || (side == 0 && self.is_stray_guard(rule)));
            RuleSet::of_entries(plan.sets[side].entries.iter().filter(|entry| counts(&entry.rule)).cloned())
        };
        let (found, doubts) = hidden([part(0), part(1)], self.target);
        let fix = "Tune again with --foreign and a file of those rules (`systoll audit show` prints them), or give them up with --replace.";
        ensure!(
            found.is_empty(),
            "the new set would hide {} that it does not replace:{}\n{fix}",
            counted(found.len(), "loaded rule"),
            indented(&found)
        );
        ensure!(
            doubts.is_empty(),
            "the new set may hide loaded rules that it does not replace: {}\n{fix}",
            doubts.join("; ")
        );
        Ok(())
    }

    /// The new rules that lose events to a foreign one, in words. It fails if that is a guard of some earlier tuning.
    pub fn overridden(&self, plan: &Plan) -> anyhow::Result<Vec<String>> {
        let foreign: HashSet<&Rule> = plan.foreign.iter().map(|entry| &entry.rule).collect();
        if foreign.iter().all(|rule| logs(rule)) {
            return Ok(Vec::new());
        }
        let own = plan.sets[1].entries.iter().filter(|entry| !foreign.contains(&entry.rule)).cloned();
        let (found, _) = hidden([RuleSet::of_entries(own), plan.sets[1].clone()], self.target);
        let (by_guards, others): (Vec<Hidden>, Vec<Hidden>) =
            found.into_iter().partition(|found| self.is_stray_guard(&found.by.rule));
        ensure!(
            by_guards.is_empty(),
            "a guard that something else has loaded would stay, and hide new rules:{}\nName the file that it came from with --replace.",
            indented(&by_guards)
        );
        Ok(others.iter().map(in_words).collect())
    }

    /// The rules after against those before.
    pub fn meaning(&self, plan: &Plan, policy: &Policy) -> Proof {
        self.prover(policy).compare(plan.sets.clone())
    }

    /// Why something that is logged today may not be afterwards, or not under its key.
    pub fn loss(&self, plan: &Plan, policy: &Policy, meaning: &Proof) -> Option<&'static str> {
        let has = |proof: &Proof, change: Change| proof.differences.iter().any(|found| found.change == change);
        let record = &plan.change.record;
        let (was, will) = (record.before.settings, record.after.settings);
        let is_open = meaning.truncated || !meaning.doubts.is_empty();
        let is_covered = || {
            let covers = self.prover(policy).ask(Question::Covers, plan.sets.clone());
            covers.differences.is_empty() && covers.doubts.iter().all(|doubt| doubt == REQUIRES_NOTHING)
        };
        match () {
            () if was.enabled == 0 => None,
            () if will.enabled == 0 => Some("it turns auditing off"),
            () if has(meaning, Change::Lost) => Some("records would be lost"),
            () if will.rate_limit != 0 && (was.rate_limit == 0 || will.rate_limit < was.rate_limit) => {
                Some("it lowers the rate limit")
            }
            () if has(meaning, Change::Rekeyed) => Some("events would change their key"),
            () if plan.compromise.rank.changes_log() => Some("rules that are not ours would change their rank"),
            () if is_open && !is_covered() => Some("it is not proved that no record would be lost"),
            () => None,
        }
    }
}

impl Plan {
    /// Whether a rule of ours lands on a tree that a foreign rule has made, or keeps from being made anew.
    fn borrows_tree(&self) -> bool {
        let record = &self.change.record;
        let foreign = record.after.rules.iter().filter(|raw| !record.own.contains(raw));
        let theirs: HashSet<&[u8]> = foreign.filter_map(|raw| wire::tree(raw)).collect();
        let had: HashSet<&[u8]> = record.own_before.iter().filter_map(|raw| wire::tree(raw)).collect();
        let mut trees = record.own.iter().filter_map(|raw| wire::tree(raw));
        trees.any(|tree| theirs.contains(tree) && (self.change.reloads || !had.contains(tree)))
    }

    /// What no comparison of the two sets shows.
    pub fn cautions(&self) -> Vec<&'static str> {
        let exemptions = |side: usize| -> HashSet<&Rule> {
            self.sets[side].rules().filter(|rule| rule.list == List::Task && rule.action == Action::Never).collect()
        };
        let (before, after) = (exemptions(0), exemptions(1));
        let all = [
            (
                !before.is_subset(&after),
                "Processes that were started under a `never,task` rule stay unaudited until they are restarted.",
            ),
            (
                !after.is_subset(&before),
                "Processes that start under the new `never,task` rule can never be audited, whatever is loaded later.",
            ),
            (self.change.record.after.settings.enabled == 0, "Auditing is off afterwards, so nothing is logged."),
            (
                self.borrows_tree(),
                "A rule that is not ours names the same directory as one of ours, so the kernel has both watch what that one does: \
                 no new mounts, and a container's directory if it was added there. A final slash on our `dir=` sets them apart.",
            ),
            (
                self.compromise.leaves_watches,
                "Our watches lie between rules that are not ours, and stay as they are loaded: they find no new mounts.",
            ),
            (
                self.compromise.mixes_keys,
                "Our rules go in ahead of those that are not ours. Meanwhile, an event that two of ours match can take the later one's key.",
            ),
        ];
        all.into_iter()
            .filter(|caution| caution.0)
            .map(|caution| caution.1)
            .chain(self.compromise.rank.caution())
            .collect()
    }
}
