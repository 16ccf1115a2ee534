//! The loader: what `auditctl -R` and the kernel make of a file, and which lines they refuse.

mod draft;
pub(crate) mod expansion;
mod fields;
mod kernel;
mod line;
mod pitfalls;
mod refused;
mod releases;
mod table;
mod tokens;
mod unknown_calls;
pub(crate) mod wording;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use draft::{Request, Verb};
use kernel::{Presence, UnmetDependency};
use line::Effect;
use refused::Refused;
use releases::Disagreement;
use serde::{Deserialize, Serialize};
use table::Table;
use wording::Wording;

use crate::abi::Abi;
use crate::code::Code;
use crate::rule::{Field, Rule};
use crate::set::{Control, Dependency, Entry, Equivalence, Origin, RuleSet, Setting, Step};
use crate::source::{Diagnostic, LOADED_NAME, Line, Source};
use crate::target::{PathFact, Target};

pub use releases::rule_of;
pub use tokens::escape;

/// Of settings and `-q` lines together. Each is kept with all that was loaded before it.
const MAX_SNAPSHOTS: usize = 256;

/// When a line is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum When {
    /// Whatever the target has.
    Always,
    /// Until the target has something that it lacks today.
    Today,
    /// If the target lacks something of which nothing is known.
    Perhaps,
}

/// A line that does not load, or may not.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Refusal {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    pub when: When,
    /// Whether the load goes on past it, as it does after `-i` or `-c`.
    pub skipped: bool,
    /// The index of its line in the source.
    #[serde(skip)]
    pub order: usize,
}

/// The result of `auditctl -R`: the set in the kernel, and the lines that did not get there.
#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Up to the first line that always stops the load. It has the lines that may load some day too.
    pub set: RuleSet,
    /// Of the whole file, past any stop.
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<Diagnostic>,
}

impl Load {
    /// The line at which the real load would stop today.
    pub fn stop(&self) -> Option<&Refusal> {
        self.refusals.iter().find(|refusal| !refusal.skipped && refusal.when != When::Perhaps)
    }

    /// Whether it would stop on any target.
    pub fn always_stops(&self) -> bool {
        self.refusals.iter().any(|refusal| !refusal.skipped && refusal.when == When::Always)
    }
}

/// With `keep_going`, the file is read as if it began with `-i`.
pub fn load(source: &Source, target: &Target, keep_going: bool) -> Load {
    let origin = match source.lines.first() {
        Some(line) if line.file == LOADED_NAME => Origin::Kernel,
        _ if source.warnings.iter().any(|warning| warning.code == Code::Listing) => Origin::Listing,
        _ => Origin::Files,
    };
    let set = RuleSet { origin, ..RuleSet::default() };
    let load = Load { set, warnings: source.warnings.clone(), ..Load::default() };
    let (table, hard_deps) = (Table::default(), HashSet::new());
    let mut loader = Loader { target, goes_on: keep_going, table, hard_deps, load, stopped: None };
    for (order, line) in source.lines.iter().enumerate() {
        loader.read(order, line);
    }
    let set = loader.stopped.take().unwrap_or_else(|| loader.current_set());
    Load { set, ..loader.load }
}

/// The paths that `load` will want facts about.
pub fn paths_consulted(source: &Source, target: &Target) -> BTreeSet<String> {
    let requests = source.lines.iter().filter_map(|line| releases::parse(&line.text, target).0.request.ok().flatten());
    requests.flat_map(|request| kernel::paths_consulted(&request.rule).map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// The rule that a line asks to add, whether or not the kernel would take it, and whether the line is a `-w`.
pub fn requested_rule(text: &str, target: &Target) -> Option<(Rule, bool)> {
    let request = releases::parse(text, target).0.request.ok()??;
    (request.verb != Verb::Delete).then_some((request.rule, request.from_watch))
}

/// Mostly `-A` only sets a priority, which the order of the lines can say as well. Where the order of loading
/// matters too, it stays, and so do the watches whose order it has changed.
fn settle_prepends(set: &mut RuleSet, target: &Target) {
    let out_of_order =
        set.watches_by_file_name().into_values().filter(|watches| !watches.is_sorted_by_key(|entry| entry.order));
    let watches: BTreeSet<usize> = out_of_order.flatten().map(|entry| entry.order).collect();
    let order_matters = !watches.is_empty()
        || !set.hard_deps.is_empty()
        || !set.settings.equivalences.is_empty()
        || set.depends_on_auditctl
        || target.later.is_some();
    for entry in &mut set.entries {
        entry.prepended &= order_matters;
        if entry.prepended || watches.contains(&entry.order) {
            entry.pinned.get_or_insert_with(|| "this set has an `-A`, and its order of loading matters".to_owned());
        }
    }
}

struct Loader<'a> {
    target: &'a Target,
    goes_on: bool,
    table: Table,
    /// Those of the set, to look them up.
    hard_deps: HashSet<Dependency>,
    load: Load,
    /// The set as it stood at the first line that always stops the load.
    stopped: Option<RuleSet>,
}

impl Loader<'_> {
    fn current_set(&self) -> RuleSet {
        let mut set = RuleSet { entries: self.table.entries().cloned().collect(), ..self.load.set.clone() };
        settle_prepends(&mut set, self.target);
        set
    }

    fn read(&mut self, order: usize, line: &Arc<Line>) {
        let (parsed, releases) = releases::parse(&line.text, self.target);
        // For a later load, each entry says by itself what may change of it.
        self.load.set.depends_on_auditctl |= releases.is_any() && self.target.later.is_none();
        let applied = parsed.effects.iter().try_for_each(|effect| self.apply(effect, order));
        let outcome = applied.and(parsed.request).and_then(|request| match request {
            Some(request) => self.submit(request, releases, order, line),
            None if parsed.effects.is_empty() => {
                let passed_over = Refused::of(Code::IgnoredText, "auditctl passes over this line without a word");
                self.load.warnings.push(passed_over.fix("mend it, or remove it").at(line));
                Ok(())
            }
            None => Ok(()),
        });
        if outcome.is_ok() {
            self.load
                .warnings
                .extend(pitfalls::of_loading_line(&line.text, self.target).into_iter().map(|pitfall| pitfall.at(line)));
        }
        if let Err(refused) = outcome {
            if !self.goes_on && self.stopped.is_none() {
                self.stopped = Some(self.current_set());
            }
            // A later auditctl may know the call, and then the tuned file must have the line where its source does.
            if self.goes_on && self.target.later.is_some() && names_new_call(&line.text) {
                self.load.set.controls.push(Control { text: line.text.trim().to_owned(), order });
                self.part_rules_at(line.text.trim());
            }
            self.refuse(refused, When::Always, order, line);
        }
    }

    fn refuse(&mut self, refused: Refused, when: When, order: usize, line: &Line) {
        self.load.refusals.push(Refusal { diagnostic: refused.at(line), when, skipped: self.goes_on, order });
    }

    fn check_unlocked(&self) -> Result<(), Refused> {
        match self.load.set.settings.enabled {
            Some(2) => Err(Refused::of(Code::AfterLock, "an earlier `-e 2` has locked the rules and settings")
                .fix("make `-e 2` the last line")),
            _ => Ok(()),
        }
    }

    fn apply(&mut self, effect: &Effect, order: usize) -> Result<(), Refused> {
        let works_when_locked = matches!(effect, Effect::Set(Setting::LoginuidImmutable, _));
        if matches!(effect, Effect::Set(..) | Effect::DeleteAll { .. }) && !works_when_locked {
            self.check_unlocked()?;
        }
        let RuleSet { settings, hard_deps, doubt, .. } = &mut self.load.set;
        let is_kept = matches!(effect, Effect::Set(..) | Effect::Equivalence(_));
        let has_room = settings.steps.len() + settings.equivalences.len() < MAX_SNAPSHOTS;
        if is_kept && !has_room {
            *doubt = Some(format!(
                "the set has more than {MAX_SNAPSHOTS} settings and `-q` lines, which is systoll's limit"
            ));
        } else if let Effect::Set(option, value) = *effect {
            settings.steps.push(Step { option, value, hard_deps: hard_deps.iter().cloned().collect() });
        }
        match effect {
            Effect::GoOnAfterErrors(_) => self.goes_on = true,
            Effect::Set(option, value) => settings.set(*option, *value),
            Effect::Equivalence(mounts) if has_room || settings.equivalences.is_empty() => {
                let trees = self
                    .table
                    .entries()
                    .flat_map(|entry| &entry.rule.fields)
                    .filter(|field| matches!(field, Field::Dir(_) | Field::Watch(_)));
                let trees = trees.filter_map(Field::watched_path).map(str::to_owned).collect();
                settings.equivalences.push(Equivalence {
                    mounts: mounts.clone(),
                    trees,
                    hard_deps: hard_deps.iter().cloned().collect(),
                });
            }
            Effect::Equivalence(_) | Effect::Other(_) => {}
            Effect::DeleteAll { key } => {
                settings.clears_first |= key.is_none();
                let deleted = self.table.delete_all(key.as_deref());
                self.note_deleted(&deleted);
            }
        }
        self.load.set.controls.push(Control { text: effect.text(), order });
        if effect.may_fail() && !self.goes_on {
            self.part_rules_at(&effect.text());
        }
        Ok(())
    }

    /// For a later load, keeps the rules before a line apart from those after it.
    fn part_rules_at(&mut self, text: &str) {
        let dep = Dependency::Other(format!("`{text}` to succeed"));
        if self.target.later.is_some() && self.table.entries().next().is_some() && self.hard_deps.insert(dep.clone()) {
            self.load.set.hard_deps.push(dep);
        }
    }

    /// A rule that a later line deletes would stay if the load stopped in between.
    fn note_deleted(&mut self, deleted: &[Entry]) {
        if let Some(entry) = deleted.iter().find(|entry| entry.hard_deps < self.load.set.hard_deps.len()) {
            self.load.set.doubt =
                Some(format!("the load may stop between {} and the line that deletes it", entry.lines[0].place()));
        }
    }

    fn submit(
        &mut self,
        request: Request,
        releases: Disagreement,
        order: usize,
        line: &Arc<Line>,
    ) -> Result<(), Refused> {
        self.check_unlocked()?;
        let Request { verb, rule, from_watch, expands_perm } = request;
        kernel::check_features(&rule, self.target)?;
        let is_later = self.target.later.is_some();
        let mut unmet_deps = kernel::unmet_deps(&rule, self.target);
        if releases.some_refuse {
            let presence = if self.target.auditctl.is_none() { Presence::Unknown } else { Presence::Unsettled };
            unmet_deps.push((Dependency::Other(format!("an auditctl that takes `{}`", line.text.trim())), presence));
        }
        let mut entry = Entry {
            lines: vec![line.clone()],
            order,
            deps: unmet_deps.iter().map(|unmet| unmet.0.clone()).collect(),
            calls_may_change: is_later && (expands_perm || releases.in_calls),
            from_watch,
            prepended: verb == Verb::Prepend,
            ..Entry::bare(rule)
        };
        if is_later && releases.in_more_than_calls {
            self.load.set.doubt = Some(format!("releases of auditctl read {} differently", line.place()));
        }
        if verb == Verb::Delete {
            return self.delete(&entry);
        }
        unmet_deps.extend(if is_later { self.repeat_at_later_load(&mut entry)? } else { self.repeat_today(&entry)? });
        self.report_unmet(&unmet_deps, order, line);
        entry.pinned = entry.pinned.take().or_else(|| self.reason_to_pin(&entry.rule, &unmet_deps, releases));
        entry.deps = unmet_deps.into_iter().map(|unmet| unmet.0).collect();
        for dep in entry.deps.iter().filter(|_| !self.goes_on) {
            if self.hard_deps.insert(dep.clone()) {
                self.load.set.hard_deps.push(dep.clone());
                entry.stops_load = true;
            }
        }
        entry.may_be_skipped = entry.deps.iter().any(|dep| !self.hard_deps.contains(dep));
        self.table.add(Entry { hard_deps: self.hard_deps.len(), ..entry });
        Ok(())
    }

    fn delete(&mut self, wanted: &Entry) -> Result<(), Refused> {
        let mut lookalikes = self.table.lookalikes(wanted).into_iter().filter(|_| self.target.later.is_some());
        if lookalikes.any(|rank| !is_surely_same(self.table.at(rank), wanted)) {
            let place = wanted.lines[0].place();
            self.load.set.doubt = Some(format!("what {place} deletes depends on the state of the target"));
        }
        let deleted = self.table.delete(&wanted.rule).ok_or_else(|| {
            Refused::new("no earlier rule is exactly the one to delete")
                .fix("give the same fields, in the same order, and the same key")
        })?;
        self.note_deleted(&[deleted]);
        Ok(())
    }

    /// What the entry needs in order not to be refused as a duplicate.
    fn repeat_today(&self, entry: &Entry) -> Result<Option<UnmetDependency>, Refused> {
        let rule = &entry.rule;
        // `-A` sets a flag that no stored rule has, so the kernel never finds its duplicate.
        let Some(earlier) = self.table.find(rule).filter(|_| !entry.prepended) else { return Ok(None) };
        let is_watch = |rule: &Rule| rule.fields.iter().any(|field| matches!(field, Field::Watch(_)));
        let path = rule.watched_path().filter(|_| is_watch(rule) != is_watch(&earlier.rule));
        let dep = format!("{} to be a directory, or it repeats an earlier rule", path.ok_or(duplicate_of(earlier))?);
        Ok(Some((Dependency::Other(dep), Presence::Absent)))
    }

    /// Likewise. Two lines that may be one rule at some load both stay as written, so that they are in the output too.
    fn repeat_at_later_load(&mut self, entry: &mut Entry) -> Result<Option<UnmetDependency>, Refused> {
        let lookalikes = self.table.lookalikes(entry);
        let repeated = lookalikes.iter().find(|rank| !entry.prepended && is_surely_same(self.table.at(**rank), entry));
        if let Some(rank) = repeated {
            return Err(duplicate_of(self.table.at(*rank)));
        }
        for rank in &lookalikes {
            let reason = || "the kernel may take it and another line for one rule".to_owned();
            self.table.at(*rank).pinned.get_or_insert_with(reason);
            entry.pinned = Some(reason());
        }
        let dep = || Dependency::Other(format!("`{}` not to repeat an earlier rule", entry.lines[0].text.trim()));
        Ok((!lookalikes.is_empty() && !entry.prepended).then(|| (dep(), Presence::Unsettled)))
    }

    fn reason_to_pin(&self, rule: &Rule, unmet_deps: &[UnmetDependency], releases: Disagreement) -> Option<String> {
        let unknown = unmet_deps.iter().find(|unmet| unmet.1 == Presence::Unknown);
        match (rule.fields.first(), unknown) {
            _ if releases.is_any() && self.target.auditctl.is_none() => {
                Some("releases of auditctl read it differently, and the target's is unknown".to_owned())
            }
            _ if releases.some_refuse => Some("not every release of auditctl takes it".to_owned()),
            (_, Some((dep, _))) => Some(format!("it needs {dep}, and whether the target has that is unknown")),
            (Some(Field::Watch(path)), _) if self.target.facts.path(path) == PathFact::Unknown => {
                Some(format!("whether {path} is a file or a directory is unknown"))
            }
            _ => None,
        }
    }

    fn report_unmet(&mut self, unmet_deps: &[UnmetDependency], order: usize, line: &Line) {
        let Some((dep, presence)) = unmet_deps.iter().max_by_key(|unmet| unmet.1) else { return };
        let (refused, when) = match (dep, presence) {
            (_, Presence::Unsettled) => return,
            (Dependency::Path(path) | Dependency::AnyFile(path), Presence::Absent) => (
                Refused::of(Code::MissingDirectory, format!("the directory {path} does not exist"))
                    .fix("create it, or remove the line"),
                When::Today,
            ),
            (Dependency::Policy(test), Presence::Absent) => (
                Refused::of(Code::NoPolicy, format!("SELinux has no policy, so the kernel refuses `{test}`"))
                    .fix("remove the line, or have SELinux load a policy at boot"),
                When::Today,
            ),
            (_, Presence::Absent) => (Refused::of(Code::Duplicate, format!("it needs {dep}")), When::Today),
            (_, Presence::Unknown) => {
                let code = if matches!(dep, Dependency::User(_) | Dependency::Group(_)) {
                    Code::UnknownAccount
                } else {
                    Code::MayNotLoad
                };
                (
                    Refused::of(code, format!("it needs {dep}, and whether the target has that is unknown")),
                    When::Perhaps,
                )
            }
        };
        self.refuse(refused, when, order, line);
    }
}

/// Whether a line lists a call that no ABI has yet.
fn names_new_call(text: &str) -> bool {
    let is_name = |call: &str| call != "all" && call.starts_with(|c: char| c.is_ascii_lowercase());
    Wording::of(text).calls().any(|call| is_name(call) && Abi::ALL.iter().all(|abi| abi.call_number(call).is_none()))
}

fn duplicate_of(earlier: &Entry) -> Refused {
    let cause = format!("the kernel refuses a duplicate of {}", earlier.lines[0].place());
    Refused::of(Code::Duplicate, cause).fix("delete one of the two")
}

/// Whether the kernel has the earlier entry, as this very rule, at every load that could take the later one.
fn is_surely_same(earlier: &Entry, later: &Entry) -> bool {
    earlier.lines[0].text.trim() == later.lines[0].text.trim()
        || (earlier.rule == later.rule
            && !(earlier.calls_may_change || later.calls_may_change)
            && earlier.deps.iter().all(|dep| later.deps.contains(dep)))
}
