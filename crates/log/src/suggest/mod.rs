//! The few changes that would make a log smaller by the most.

mod cuts;
mod hazards;

use std::sync::Arc;

use cuts::Cut;
use systoll_rules::abi::Abi;
use systoll_rules::describe;
use systoll_rules::explain::EventType;
use systoll_rules::guard::Policy;
use systoll_rules::load::{escape, load, paths_consulted, requested_rule};
use systoll_rules::meaning::Meaning;
use systoll_rules::prove::{ProofScope, Prover, Question, REQUIRES_NOTHING, Verdict};
use systoll_rules::rule::{Action, Attr, List, UNSET};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::{Line, Source};
use systoll_rules::target::{PathFact, Target, is_within};

use crate::counter::Counts;
use crate::disk::Disk;
use crate::noise::{self, Noise};
use crate::result::{Remedy, Suggestion, Volume, Withheld};
use crate::texts::{SEPARATOR, call_text};

/// Of each kind, and of the withheld.
const MOST_SHOWN: usize = 5;
/// Of the rules that go to the prover.
const MOST_TRIED: usize = 20;
/// A change must save one part in so many of the log.
const LEAST_SHARE: u64 = 100;
/// Fewer events are no pattern, however small the log.
const LEAST_EVENTS: u64 = 5;
/// The same failure so many times is a loop.
const LEAST_RETRIES: u64 = 20;
const MODULE_RULES: &str = "-a never,filesystem -F fstype=tracefs\n-a never,filesystem -F fstype=debugfs";

/// Makes suggestions for the set under which a log was written.
pub struct Adviser<'a> {
    pub source: &'a Source,
    pub set: &'a RuleSet,
    pub keep_going: bool,
    pub baseline: Option<&'a Source>,
    /// The target's login shells, by their real paths.
    pub shells: &'a [String],
    pub target: &'a Target,
    pub disk: &'a dyn Disk,
}

fn lossless(remedy: Remedy, text: String, volume: Volume, is_exact: bool) -> Suggestion {
    Suggestion { remedy, text, volume, is_exact, rule: None, place: None, no_longer_logged: None, cautions: Vec::new() }
}

fn error_name(exit: u32) -> String {
    describe::value(Attr::Exit, exit).trim_start_matches('-').to_owned()
}

fn without_loss(noise: &Noise, least_bytes: u64) -> Vec<Suggestion> {
    let copies = (noise.copies.bytes >= least_bytes).then(|| {
        let text = "Collect each record once: these events are in the log twice. As a rule auditd's syslog plugin and the journal \
                    both pass them on; `systemctl mask systemd-journald-audit.socket` stops the journal's copy.";
        lossless(Remedy::Duplicates, text.to_owned(), noise.copies, true)
    });
    let rows = noise.failures.rows().into_iter().take_while(|row| row.weight >= least_bytes);
    let loops = rows.filter(|row| row.count >= LEAST_RETRIES && !noise::is_routine(row.tag.1)).take(MOST_SHOWN).map(|row| {
        let ((program, path), (call, error)) = (row.text.split_once(SEPARATOR).unwrap_or_default(), row.tag);
        let text = format!(
            "Find out why {program} keeps trying {} on {path}, which fails with {} each time. It may be a wrong setting, or an attack. These records stop when it does.",
            call_text(call),
            error_name(error)
        );
        lossless(Remedy::Retries, text, Volume { events: row.count, bytes: row.weight }, row.missed == 0)
    });
    let mut all: Vec<Suggestion> = copies.into_iter().chain(loops).collect();
    all.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.volume.bytes));
    all
}

/// The commonest failure that the cut would hide, since it may be the one thing in the log that matters.
fn hidden_failure(cut: &Cut<'_>, noise: &Noise) -> Option<String> {
    noise.failures.rows().into_iter().find_map(|row| {
        let ((program, path), (call, error)) = (row.text.split_once(SEPARATOR)?, row.tag);
        let is_hidden = (program, call) == (cut.program, cut.call)
            && cut.error.is_none_or(|own| own == error)
            && cut.folder.is_none_or(|folder| is_within(path, folder));
        (is_hidden && !noise::is_routine(error))
            .then(|| format!("This hides the failed attempts on {path}, so first make sure that they are harmless."))
    })
}

impl Adviser<'_> {
    pub fn advise(&self, counts: &Counts) -> (Vec<Suggestion>, Vec<Withheld>) {
        let (noise, least_bytes) = (&counts.noise, (counts.total.bytes / LEAST_SHARE).max(1));
        let interpreters = noise.interpreters.rows().into_iter().map(|row| &*row.text);
        let interpreters: Vec<&str> = interpreters.chain(self.shells.iter().map(String::as_str)).collect();
        let (mut rules, mut withheld, mut tried) = (Vec::new(), Vec::new(), 0);
        let mut sort = |text: String, volume: Volume, made: Result<Suggestion, String>| {
            match made {
                Ok(made) => rules.push(Suggestion { text: format!("Stop logging {text}."), volume, ..made }),
                Err(reason) => withheld.push(Withheld { text, reason, volume }),
            }
            rules.len()
        };
        let first = self.set.entries.iter().filter(|entry| !entry.prepended).min_by_key(|entry| entry.order);
        if let Some(first) = first.filter(|_| noise.module_files.bytes >= least_bytes) {
            let text = "the files that a module makes in tracefs and debugfs as it loads".to_owned();
            sort(text, noise.module_files, self.with_rule(MODULE_RULES, first, &[]));
        }
        for cut in cuts::of(noise, least_bytes).into_iter().filter(|cut| cut.volume.events >= LEAST_EVENTS) {
            let made = hazards::of(&cut, &interpreters, self.disk)
                .map_or_else(|| self.of_cut(&cut).inspect_err(|_| tried += 1), Err)
                .map(|mut made| {
                    made.cautions.extend(hidden_failure(&cut, noise));
                    made
                });
            if sort(cut_text(&cut), cut.volume, made) == MOST_SHOWN || tried == MOST_TRIED {
                break;
            }
        }
        rules.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.volume.bytes));
        withheld.truncate(MOST_SHOWN);
        (without_loss(noise, least_bytes).into_iter().chain(rules).collect(), withheld)
    }

    fn of_cut(&self, cut: &Cut<'_>) -> Result<Suggestion, String> {
        let (EventType::Call(abi, nr), above) = (cut.call, &self.set.entries[cut.entry as usize]) else {
            return Err("it is no system call".to_owned());
        };
        let spelled = |call: String| rule_text(cut, abi, &call, above.prepended);
        // A path can hold what auditctl takes for an operator, and an old auditctl lacks the names of new calls.
        let is_read_back = |text: &String| {
            requested_rule(text, self.target).is_some_and(|(rule, _)| {
                (rule.exe(), rule.watched_path()) == (Some(cut.program), cut.folder) && rule.mask.iter().eq([nr])
            })
        };
        let is_plain =
            |text: &String| !text.contains(|c| systoll_text::is_invisible(c) || c == char::REPLACEMENT_CHARACTER);
        let texts = abi.call_name(nr).map(str::to_owned).into_iter().chain([nr.to_string()]).map(spelled);
        let text =
            texts.filter(is_plain).find(is_read_back).ok_or("auditctl could not read a rule with these paths")?;
        if above.rule.list != List::Exit {
            return Err("an exit rule cannot overrule the line that logs it".to_owned());
        }
        let paths: Vec<&str> = [cut.program].into_iter().chain(cut.folder).collect();
        Ok(Suggestion { is_exact: cut.is_exact, ..self.with_rule(&text, above, &paths)? })
    }

    /// The text's lines go right above the entry. `paths` are the program and the folder that they name.
    fn with_rule(&self, text: &str, above: &Entry, paths: &[&str]) -> Result<Suggestion, String> {
        let place = above.lines.first().ok_or("the rule that logs it has no line")?;
        let new = Source::from_text("suggestion", text).map_err(|_| "auditctl could not read its rule")?;
        let at = self.source.lines.iter().position(|line| Arc::ptr_eq(line, place)).unwrap_or(0);
        let (before, after) = self.source.lines.split_at(at + usize::from(above.prepended));
        let changed = Source { lines: [before, &new.lines, after].concat(), warnings: Vec::new() };
        // The log shows that they exist.
        let mut target = self.target.clone();
        for path in paths_consulted(&new, self.target) {
            let fact = if paths.first() == Some(&path.as_str()) { PathFact::File } else { PathFact::Directory };
            target.facts.paths.insert(path, fact);
        }
        let policy = Policy::default();
        let prover = Prover { target: &target, policy: &policy, scope: ProofScope::Today };
        if self.baseline.is_some_and(|baseline| !self.spares(&prover, baseline, &changed, &new)) {
            return Err("the baseline requires some of these events".to_owned());
        }
        let mut proof = prover.compare_sources([self.source, &changed], [self.keep_going; 2]);
        if proof.verdict() != Verdict::Different {
            return Err("the prover cannot say what it would hide".to_owned());
        }
        // That search leaves a call at its first difference, which may be no more than a side record's companions.
        let sets = proof.sets.clone();
        let mut differences = prover.ask(Question::Covers, sets.clone()).differences;
        let deciders: Vec<_> = differences.iter().map(|found| found.outcomes[0].decided_by).collect();
        differences
            .extend(proof.differences.drain(..).filter(|found| !deciders.contains(&found.outcomes[0].decided_by)));
        let line_in_a = |entry: Option<usize>| sets[0].entries[entry?].lines.first();
        differences.sort_by_key(|difference| line_in_a(difference.outcomes[0].decided_by) != Some(place));
        proof.differences = differences;
        Ok(Suggestion {
            rule: Some(text.to_owned()),
            place: Some(Line::clone(place)),
            no_longer_logged: Some(Meaning::from(&proof)),
            cautions: self.cautions(paths, before),
            ..lossless(Remedy::Rule, String::new(), Volume::default(), true)
        })
    }

    /// Whether the changed set logs all that the baseline requires. Of a set that never did, the new rule alone is judged.
    fn spares(&self, prover: &Prover<'_>, baseline: &Source, changed: &Source, new: &Source) -> bool {
        let required = load(baseline, prover.target, true).set;
        let covers = |other: RuleSet| {
            let proof = prover.ask(Question::Covers, [required.clone(), other]);
            proof.differences.is_empty() && proof.doubts.iter().all(|doubt| doubt == REQUIRES_NOTHING)
        };
        let mut overruled = required.clone();
        overruled.entries.splice(..0, load(new, prover.target, true).set.entries);
        // A task rule outranks the new one, but only in a set that has it.
        let is_by_task = required.rules().any(|rule| rule.list == List::Task && rule.action == Action::Always);
        (!is_by_task && covers(overruled)) || covers(load(changed, prover.target, self.keep_going).set)
    }

    fn cautions(&self, paths: &[&str], lines_before: &[Arc<Line>]) -> Vec<String> {
        let unchecked = paths.iter().filter(|path| self.disk.can_users_write(path).is_none());
        let mut cautions: Vec<String> = unchecked
            .map(|path| format!("The target's files do not show who can write to {path}. Check that no user can."))
            .collect();
        let goes_on = lines_before.iter().any(|line| matches!(line.text.trim(), "-i" | "-c"));
        let may_be_missing = paths.iter().find(|path| !goes_on && !self.target.facts.lasts(path));
        cautions.extend(may_be_missing.map(|path| {
            format!("Put a line `-i` before it: {path} may not be there when the rules load, and the load would stop at this rule.")
        }));
        cautions
    }
}

fn rule_text(cut: &Cut<'_>, abi: Abi, call: &str, is_prepended: bool) -> String {
    let (verb, bits) = (if is_prepended { "-A" } else { "-a" }, if abi.is_32_bit() { 32 } else { 64 });
    let folder = cut.folder.map(|folder| format!("dir={folder}"));
    let login = cut.auid.map(|auid| if auid == UNSET { "auid=-1".to_owned() } else { format!("auid={auid}") });
    let result = cut.error.map(|error| format!("exit={}", describe::value(Attr::Exit, error)));
    let fields = folder.into_iter().chain([format!("exe={}", cut.program)]).chain(login).chain(result);
    fields.fold(format!("{verb} never,exit -F arch=b{bits} -S {call}"), |text, field| {
        format!("{text} -F {}", escape(&field))
    })
}

fn cut_text(cut: &Cut<'_>) -> String {
    let folder = cut.folder.map(|folder| format!(" under {folder}")).unwrap_or_default();
    let login = match cut.auid {
        Some(UNSET) => ", outside of any login".to_owned(),
        Some(auid) => format!(", in logins of user {auid}"),
        None => String::new(),
    };
    let failure = cut.error.map(|error| format!(", where it fails with {}", error_name(error))).unwrap_or_default();
    format!("{} by {}{folder}{login}{failure}", call_text(cut.call), cut.program)
}
