//! The loader: what `auditctl -R` and the kernel make of a file, and which lines they refuse.

mod draft;
mod expansion;
mod fields;
mod kernel;
mod line;
pub mod names;
mod refused;
mod slips;
mod table;
mod tokens;

use std::collections::BTreeSet;
use std::sync::Arc;

use draft::{Request, Verb};
use kernel::Presence;
use line::{Effect, Parsed};
use refused::Refused;
use table::Table;
pub use tokens::escape;

use crate::code::Code;
use crate::rule::{Field, Rule};
use crate::set::{Control, Entry, Equivalence, Need, RuleSet};
use crate::source::{Diagnostic, Line, Source};
use crate::target::{PathFact, Target};

/// The most things that a load may stop for. Each is part of the condition of every later rule in a proof.
pub const MAX_HURDLES: usize = 256;
/// Of `-e`, `-r` and `-q` lines together. Each is kept with all that was loaded before it.
const MAX_SNAPSHOTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// Whatever the target has.
    Always,
    /// Until the target has something that it lacks today.
    Today,
    /// If the target lacks something of which nothing is known.
    Perhaps,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub diagnostic: Diagnostic,
    pub when: When,
    /// Whether the load goes on past it, as it does after `-i` or `-c`.
    pub skipped: bool,
    /// The index of its line in the source.
    pub order: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Up to the first line that always stops the load. Lines that may load some day are in it, with their needs.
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
    let load = Load { warnings: source.warnings.clone(), ..Load::default() };
    let mut loader = Loader { target, goes_on: keep_going, table: Table::default(), load, stopped: None };
    for (order, line) in source.lines.iter().enumerate() {
        loader.read(order, line);
    }
    let set = loader.stopped.take().unwrap_or_else(|| loader.current_set());
    Load { set, ..loader.load }
}

/// The paths that `load` will want facts about.
pub fn paths_consulted(source: &Source, target: &Target) -> BTreeSet<String> {
    let requests = source.lines.iter().filter_map(|line| parse_for_target(&line.text, target).0.request.ok().flatten());
    requests.flat_map(|request| kernel::paths_consulted(&request.rule).map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// The rule that a line asks to add, whether or not the kernel would take it, and whether the line is a `-w`.
pub fn requested_rule(text: &str, target: &Target) -> Option<(Rule, bool)> {
    let request = parse_for_target(text, target).0.request.ok()??;
    (request.verb != Verb::Delete).then_some((request.rule, request.from_watch))
}

/// The rule that a line adds, if every release of auditctl that the target may have takes it so or refuses it.
pub fn rule_of(text: &str, target: &Target) -> Option<Rule> {
    let readings =
        target.auditctl_releases().into_iter().filter_map(|release| line::parse(text, target, release).request.ok());
    let readings: Vec<Option<Request>> = readings.collect();
    let first = readings.first()?.clone().filter(|_| readings.iter().all(|other| *other == readings[0]))?;
    Some(first.rule)
}

/// How the releases of auditctl that the target may have differ on a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Releases {
    Agree,
    DifferInMeaning,
    SomeRefuse,
}

/// Where the releases differ, the rule comes with every call that any of them would put in its mask.
fn parse_for_target(text: &str, target: &Target) -> (Parsed, Releases) {
    let mut readings: Vec<Parsed> =
        target.auditctl_releases().into_iter().map(|release| line::parse(text, target, release)).collect();
    let mut chosen = readings.remove(readings.iter().position(|parsed| parsed.request.is_ok()).unwrap_or(0));
    let mut releases = Releases::Agree;
    for other in readings {
        match (&mut chosen.request, other.request) {
            (Ok(_), Err(_)) => releases = Releases::SomeRefuse,
            (Ok(Some(request)), Ok(Some(other))) if request.verb != other.verb => releases = Releases::SomeRefuse,
            (Ok(Some(request)), Ok(Some(other))) if *request != other => {
                request.rule.mask |= other.rule.mask;
                releases = releases.max(Releases::DifferInMeaning);
            }
            _ => {}
        }
    }
    (chosen, releases)
}

/// Mostly `-A` only sets a priority, which the order of the lines can say as well. Where the order of loading
/// matters too, it stays, and so do the watches whose order it has changed.
fn settle_prepends(set: &mut RuleSet) {
    let out_of_order =
        set.watches_by_file_name().into_values().filter(|watches| !watches.is_sorted_by_key(|entry| entry.order));
    let watches: BTreeSet<usize> = out_of_order.flatten().map(|entry| entry.order).collect();
    let order_matters = !watches.is_empty()
        || !set.hurdles.is_empty()
        || !set.settings.equivalences.is_empty()
        || set.depends_on_auditctl;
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
    load: Load,
    /// The set as it stood at the first line that always stops the load.
    stopped: Option<RuleSet>,
}

impl Loader<'_> {
    fn current_set(&self) -> RuleSet {
        let mut set = RuleSet { entries: self.table.entries().cloned().collect(), ..self.load.set.clone() };
        settle_prepends(&mut set);
        set
    }

    fn read(&mut self, order: usize, line: &Arc<Line>) {
        let (parsed, releases) = parse_for_target(&line.text, self.target);
        self.load.set.depends_on_auditctl |= releases != Releases::Agree;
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
                .extend(slips::of_loading_line(&line.text, self.target).into_iter().map(|slip| slip.at(line)));
        }
        if let Err(refused) = outcome {
            if !self.goes_on && self.stopped.is_none() {
                self.stopped = Some(self.current_set());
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
        if !matches!(
            effect,
            Effect::GoOnAfterErrors(_) | Effect::LoginuidImmutable | Effect::Equivalence(_) | Effect::Errand(_)
        ) {
            self.check_unlocked()?;
        }
        let RuleSet { settings, hurdles, doubt, .. } = &mut self.load.set;
        let is_throttle = matches!(effect, Effect::Enabled(_) | Effect::RateLimit(_));
        let has_room = settings.throttles.len() + settings.equivalences.len() < MAX_SNAPSHOTS;
        if !has_room && (is_throttle || matches!(effect, Effect::Equivalence(_))) {
            *doubt = Some(format!(
                "the set has more than {MAX_SNAPSHOTS} `-e`, `-r` and `-q` lines, which is systoll's limit"
            ));
        } else if is_throttle {
            settings.throttles.push((effect.text(), hurdles.iter().cloned().collect()));
        }
        match effect {
            Effect::GoOnAfterErrors(_) => self.goes_on = true,
            Effect::Enabled(value) => settings.enabled = Some(*value),
            Effect::Failure(value) => settings.failure = Some(*value),
            Effect::RateLimit(value) => settings.rate_limit = Some(*value),
            Effect::BacklogLimit(value) => settings.backlog_limit = Some(*value),
            Effect::BacklogWaitTime(value) => settings.backlog_wait_time = Some(*value),
            Effect::LoginuidImmutable => settings.loginuid_immutable = true,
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
                    hurdles: hurdles.iter().cloned().collect(),
                });
            }
            Effect::Equivalence(_) | Effect::Errand(_) => {}
            Effect::DeleteAll { key } => {
                settings.clears_first |= key.is_none();
                let deleted = self.table.delete_all(key.as_deref());
                self.note_deleted(&deleted);
            }
        }
        self.load.set.controls.push(Control { text: effect.text(), order });
        Ok(())
    }

    /// A rule that a later line deletes would stay if the load stopped in between.
    fn note_deleted(&mut self, deleted: &[Entry]) {
        if let Some(entry) = deleted.iter().find(|entry| entry.hurdles < self.load.set.hurdles.len()) {
            self.load.set.doubt =
                Some(format!("the load may stop between {} and the line that deletes it", entry.lines[0].place()));
        }
    }

    fn submit(&mut self, request: Request, releases: Releases, order: usize, line: &Arc<Line>) -> Result<(), Refused> {
        self.check_unlocked()?;
        let Request { verb, rule, from_watch } = request;
        if verb == Verb::Delete {
            let deleted = self.table.delete(&rule).ok_or_else(|| {
                Refused::new("no earlier rule is exactly the one to delete")
                    .fix("give the same fields, in the same order, and the same key")
            })?;
            self.note_deleted(&[deleted]);
            return Ok(());
        }

        let mut wants = kernel::wants(&rule, self.target);
        if releases == Releases::SomeRefuse {
            wants.push((Need::Other(format!("an auditctl that takes `{}`", line.text.trim())), Presence::Unknown));
        }
        // `-A` sets a flag that no stored rule has, so the kernel never finds its duplicate.
        if let Some(earlier) = self.table.find(&rule).filter(|_| verb == Verb::Append) {
            let is_watch = |fields: &[Field]| fields.iter().any(|field| matches!(field, Field::Watch(_)));
            match rule.watched_path().filter(|_| is_watch(&rule.fields) != is_watch(&earlier.rule.fields)) {
                Some(path) => wants.push((
                    Need::Other(format!("{path} to be a directory, or it repeats an earlier rule")),
                    Presence::Absent,
                )),
                None => {
                    let cause = format!("the kernel refuses a duplicate of {}", earlier.lines[0].place());
                    return Err(Refused::of(Code::Duplicate, cause).fix("delete one of the two"));
                }
            }
        }
        self.report_wants(&wants, order, line);

        let unknown = wants.iter().find(|want| want.1 == Presence::Unknown || matches!(want.0, Need::Other(_)));
        let pinned = match (rule.fields.first(), unknown) {
            _ if releases != Releases::Agree => {
                Some("releases of auditctl read it differently, and the target's is unknown".to_owned())
            }
            (_, Some((need, _))) => Some(format!("it needs {need}, and whether the target has that is unknown")),
            _ if rule.is_hashed() && rule.exe().is_some() => {
                Some("some kernels change the `exe` of a watch when its file is replaced".to_owned())
            }
            (Some(Field::Watch(path)), _) => Some(match self.target.facts.path(path) {
                PathFact::Absent => format!("{path} does not exist, and may come as a file or a directory"),
                _ => format!("whether {path} is a file or a directory is unknown"),
            }),
            _ => None,
        };
        let needs = wants.into_iter().map(|want| want.0).collect();
        let hurdles = self.load.set.hurdles.len();
        self.table.add(Entry {
            rule,
            lines: vec![line.clone()],
            order,
            needs,
            hurdles,
            pinned,
            verbatim: false,
            from_watch,
            prepended: verb == Verb::Prepend,
        });
        Ok(())
    }

    fn report_wants(&mut self, wants: &[(Need, Presence)], order: usize, line: &Line) {
        let Some((need, presence)) = wants.iter().max_by_key(|want| want.1) else { return };
        let (refused, when) = match (need, presence) {
            (Need::Path(path), Presence::Absent) => (
                Refused::of(Code::MissingDirectory, format!("the directory {path} does not exist"))
                    .fix("create it, or remove the line"),
                When::Today,
            ),
            (_, Presence::Absent) => (Refused::of(Code::Duplicate, format!("it needs {need}")), When::Today),
            _ => {
                let code = if matches!(need, Need::User(_) | Need::Group(_)) {
                    Code::UnknownAccount
                } else {
                    Code::MayNotLoad
                };
                (
                    Refused::of(code, format!("it needs {need}, and whether the target has that is unknown")),
                    When::Perhaps,
                )
            }
        };
        self.refuse(refused, when, order, line);
        let set = &mut self.load.set;
        for (need, _) in wants.iter().filter(|_| !self.goes_on) {
            if set.hurdles.len() == MAX_HURDLES {
                set.doubt = Some(format!(
                    "the load may stop for more than {MAX_HURDLES} reasons, which is systoll's limit; use -i or --keep-going"
                ));
            } else if !set.hurdles.contains(need) {
                set.hurdles.push(need.clone());
            }
        }
    }
}
