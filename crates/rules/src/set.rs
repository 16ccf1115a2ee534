//! A loaded rule set: what the kernel would hold, and where each part came from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use systoll_text::worded;

use crate::kernel::Feature;
use crate::mask::Mask;
use crate::rule::{Attr, Field, Rule};
use crate::source::Line;
use crate::target::{Facts, PathFact, Target};

/// Something that a line needs in order to load, and that the target lacks or may lack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dependency {
    Path(String),
    /// A directory or anything else at this path, which is all that `dir=` asks for.
    AnyFile(String),
    User(String),
    Group(String),
    /// The foreign rule at this place being loaded.
    Foreign(String),
    /// A kernel that has this, where the target's may not.
    Kernel(Feature),
    /// A security policy that takes this test of a label.
    Policy(String),
    /// Anything else, in words, such as an auditctl that takes some line.
    Other(String),
}

impl Dependency {
    /// The account that a field names.
    pub(crate) fn account(attr: Attr, name: &str) -> Dependency {
        if attr.is_user_id() { Dependency::User(name.to_owned()) } else { Dependency::Group(name.to_owned()) }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dependency::Path(text) | Dependency::AnyFile(text) | Dependency::Other(text) => f.write_str(text),
            Dependency::User(name) => write!(f, "the user {name}"),
            Dependency::Group(name) => write!(f, "the group {name}"),
            Dependency::Kernel(feature) => write!(f, "a kernel that has {}", feature.title()),
            Dependency::Policy(test) => write!(f, "a security policy that takes {test}"),
            Dependency::Foreign(place) => write!(f, "the foreign rule at {place}"),
        }
    }
}

/// A rule in a set, with its lines and with what limits its loading and its rewriting.
#[derive(Clone, Debug)]
pub struct Entry {
    pub rule: Rule,
    /// The lines that it stands for; none for a guard.
    pub lines: Vec<Arc<Line>>,
    /// Its place in the order of loading, which `-A` makes different from its priority.
    pub order: usize,
    /// It loads only where all of these exist.
    pub deps: Vec<Dependency>,
    /// It loads only where so many of the set's hard dependencies exist, counting from the first.
    pub hard_deps: usize,
    /// Whether it is the first line to need one of the hard dependencies, so that the load may stop at it.
    pub stops_load: bool,
    /// Whether it has a dependency for which the load would not stop, but go on without it.
    pub may_be_skipped: bool,
    /// Whether an upgrade of auditctl may give its line other calls, as it does where it expands `perm`.
    pub calls_may_change: bool,
    /// Whether a pass has changed the rule, so that its line no longer spells it.
    pub is_rewritten: bool,
    /// Why it must stay as written, if it must.
    pub pinned: Option<String>,
    /// Whether the user wants its text kept. Unless it is pinned too, it may still be moved and copied.
    pub verbatim: bool,
    /// Whether it was a `-w`, so that writing it with `dir=` or `path=` relies on what its path is today.
    pub from_watch: bool,
    /// Whether it must be loaded with `-A`. Such entries come first.
    pub prepended: bool,
}

impl Entry {
    /// A rule that comes from no line, and needs nothing.
    pub fn bare(rule: Rule) -> Entry {
        Entry {
            rule,
            lines: Vec::new(),
            order: 0,
            deps: Vec::new(),
            hard_deps: 0,
            stops_load: false,
            may_be_skipped: false,
            calls_may_change: false,
            is_rewritten: false,
            pinned: None,
            verbatim: false,
            from_watch: false,
            prepended: false,
        }
    }

    pub(crate) fn can_be_rewritten(&self) -> bool {
        self.can_be_moved() && !self.verbatim
    }

    /// A watch on a file is in the inode hash, where it costs next to nothing. Two `perm` fields have no spelling that
    /// all releases of auditctl read alike.
    pub(crate) fn can_be_moved(&self) -> bool {
        self.pinned.is_none()
            && !self.calls_may_change
            && self.rule.is_on_exit_list()
            && self.rule.perms().count() < 2
            && !self.rule.mask.is_empty()
    }

    /// Whether the kernel's counters have it whenever the load gets past so many hard dependencies.
    pub(crate) fn is_counted_past(&self, hard_deps: usize) -> bool {
        !self.may_be_skipped && self.hard_deps <= hard_deps && self.rule.exe().is_none()
    }

    /// Every call that its mask may hold.
    pub(crate) fn widest_mask(&self) -> &Mask {
        if self.calls_may_change { &Mask::ALL } else { &self.rule.mask }
    }
}

/// A line that is no rule, such as `-b 8192`.
#[derive(Clone, Debug)]
pub struct Control {
    pub text: String,
    pub order: usize,
}

worded!(
    /// A value of the kernel's audit status that a control line sets, by auditctl's option for it.
    Setting {
        Enabled = "-e", Failure = "-f", BacklogLimit = "-b", RateLimit = "-r",
        BacklogWaitTime = "--backlog_wait_time", LoginuidImmutable = "--loginuid-immutable",
    }
);

/// What the control lines leave set. `None` means that the file does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub enabled: Option<u32>,
    pub failure: Option<u32>,
    pub rate_limit: Option<u32>,
    pub backlog_limit: Option<u32>,
    pub backlog_wait_time: Option<u32>,
    pub loginuid_immutable: bool,
    pub clears_first: bool,
    /// The lines that set those values, up to a limit. The status of a live kernel comes without any.
    pub steps: Vec<Step>,
    pub equivalences: Vec<Equivalence>,
}

impl Settings {
    pub(crate) fn set(&mut self, option: Setting, value: u32) {
        match option {
            Setting::Enabled => self.enabled = Some(value),
            Setting::Failure => self.failure = Some(value),
            Setting::BacklogLimit => self.backlog_limit = Some(value),
            Setting::RateLimit => self.rate_limit = Some(value),
            Setting::BacklogWaitTime => self.backlog_wait_time = Some(value),
            Setting::LoginuidImmutable => self.loginuid_immutable = true,
        }
    }
}

/// A line that sets one of the values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub option: Setting,
    pub value: u32,
    /// What must exist for the load to get to it.
    pub hard_deps: BTreeSet<Dependency>,
}

/// A `-q` line, which puts a mount under the watched directories that are loaded by then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Equivalence {
    pub mounts: String,
    pub trees: BTreeSet<String>,
    pub hard_deps: BTreeSet<Dependency>,
}

/// Where a set was read, which decides what it tells of the settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Files,
    /// It has a value for each setting, whoever set it.
    Kernel,
    /// The output of `auditctl -l`, which shows no setting.
    Listing,
}

/// The rules and settings that one load leaves in the kernel.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    pub origin: Origin,
    /// Highest priority first.
    pub entries: Vec<Entry>,
    pub controls: Vec<Control>,
    pub settings: Settings,
    /// Dependencies of lines that no `-i` covers, in the order of loading: the load stops at the first that is missing.
    pub hard_deps: Vec<Dependency>,
    /// Why the entries may not be all that the kernel holds, so that nothing can be proved.
    pub doubt: Option<String>,
    /// Whether releases of auditctl read some line differently, and the target's is unknown.
    pub depends_on_auditctl: bool,
}

impl RuleSet {
    /// Of entries that all load, in this order.
    pub fn of_entries(entries: impl IntoIterator<Item = Entry>) -> RuleSet {
        let entries = entries.into_iter().enumerate().map(|(order, entry)| Entry { order, ..entry }).collect();
        RuleSet { entries, ..RuleSet::default() }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.entries.iter().map(|entry| &entry.rule)
    }

    /// The watches that may be on one directory entry, highest priority first. When the file is replaced, the kernel
    /// rebuilds them in the order of loading, and only for the spelling of the path that was loaded last.
    pub(crate) fn watches_by_file_name(&self) -> BTreeMap<&str, Vec<&Entry>> {
        let mut watches: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.rule.is_hashed()) {
            entry.rule.watched_name().into_iter().for_each(|name| watches.entry(name).or_default().push(entry));
        }
        watches
    }

    /// Spells each path as where it really is today.
    pub fn resolve_paths(&mut self, facts: &Facts) {
        for field in self.entries.iter_mut().flat_map(|entry| &mut entry.rule.fields) {
            if let Field::Path(path) | Field::Dir(path) | Field::Watch(path) | Field::Exe { path, .. } = field {
                *path = facts.real_path(path).to_owned();
            }
        }
        let resolve = |dep: &mut Dependency| {
            if let Dependency::Path(path) | Dependency::AnyFile(path) = dep {
                *path = facts.real_path(path).to_owned();
            }
        };
        self.entries.iter_mut().flat_map(|entry| &mut entry.deps).chain(&mut self.hard_deps).for_each(resolve);
        for step in &mut self.settings.steps {
            let mut hard_deps = Vec::from_iter(std::mem::take(&mut step.hard_deps));
            hard_deps.iter_mut().for_each(resolve);
            step.hard_deps.extend(hard_deps);
        }
    }

    /// The watches that go stale when their file is replaced, each with the later one that names it by another path.
    pub(crate) fn stale_spellings(&self, facts: &Facts) -> Vec<(&Entry, &Entry)> {
        let watches = || {
            self.entries
                .iter()
                .filter(|entry| entry.rule.is_hashed())
                .filter_map(|entry| Some((entry, entry.rule.watched_path()?)))
        };
        let mut first_order: BTreeMap<&str, (usize, &Entry)> = BTreeMap::new();
        for (entry, path) in watches() {
            first_order
                .entry(path)
                .and_modify(|first| *first = std::cmp::min_by_key(*first, (entry.order, entry), |one| one.0))
                .or_insert((entry.order, entry));
        }
        let mut spellings: Vec<(&str, (usize, &Entry))> = first_order.into_iter().collect();
        spellings.sort_by_key(|(_, (order, _))| *order);
        let last: BTreeMap<&str, (&str, &Entry)> =
            spellings.iter().map(|(path, (_, entry))| (facts.real_path(path), (*path, *entry))).collect();
        let stale = watches().map(|(entry, path)| (entry, path, last[facts.real_path(path)]));
        stale.filter(|(_, path, last)| *path != last.0).map(|(entry, _, last)| (entry, last.1)).collect()
    }

    /// What its rules need that the target is known to lack today.
    pub fn missing_today(&self, target: &Target) -> BTreeSet<Dependency> {
        let is_missing = |dep: &&Dependency| match dep {
            Dependency::Path(path) => matches!(target.facts.path(path), PathFact::Absent | PathFact::File),
            Dependency::AnyFile(path) => target.facts.path(path) == PathFact::Absent,
            Dependency::Policy(_) => target.facts.lacks_selinux_policy,
            _ => false,
        };
        self.entries.iter().flat_map(|entry| &entry.deps).filter(is_missing).cloned().collect()
    }

    /// Everything that must exist for an entry to load.
    pub(crate) fn all_deps<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Dependency> {
        entry.deps.iter().chain(&self.hard_deps[..entry.hard_deps])
    }
}
