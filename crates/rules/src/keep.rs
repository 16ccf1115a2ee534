//! What tuning must leave alone: rules that scanners or agents know by their text, and rules that agents add.

use std::collections::{BTreeSet, HashSet};

use crate::load::load;
use crate::rule::{Field, KEY_SEPARATOR, Rule};
use crate::set::{Dependency, Entry, RuleSet};
use crate::source::{MAX_LINES, Source};
use crate::target::Target;

/// The rules that `auditctl -l` must go on printing as it does for the source.
#[derive(Clone, Debug, Default)]
pub enum Listed {
    #[default]
    None,
    All,
    /// Those that a scanner could take for one of these.
    Like(Vec<Rule>),
}

/// The user's choice of rules that tuning must leave alone.
#[derive(Clone, Debug, Default)]
pub struct Keep {
    pub keys: Vec<String>,
    pub listed: Listed,
    /// Rules that someone else adds and removes at run time.
    pub foreign: Option<Source>,
}

pub fn has_key(rule: &Rule, wanted: &str) -> bool {
    rule.key.iter().flat_map(|key| key.split(KEY_SEPARATOR)).any(|key| key == wanted)
}

/// Scanners go by the fields, in any order, and by one call of the list. Most let the key be anything.
pub fn passes_for(rule: &Rule, required: &Rule) -> bool {
    let fields = |rule: &Rule| -> BTreeSet<Field> {
        rule.fields.iter().filter(|field| !matches!(field, Field::Perm(_))).map(Field::however_loaded).collect()
    };
    (rule.list, rule.action) == (required.list, required.action)
        && (rule.mask.intersects(&required.mask) || !rule.list.is_prioritised())
        && fields(rule) == fields(required)
}

impl Keep {
    pub fn keeps_listing(&self) -> bool {
        !matches!(self.listed, Listed::None)
    }

    /// The set, with each rule that must stay marked so.
    pub fn marked(&self, set: &RuleSet, target: &Target) -> RuleSet {
        let theirs: HashSet<Rule> = self
            .foreign
            .iter()
            .flat_map(|foreign| load(foreign, target, true).set.entries)
            .map(|entry| entry.rule.resolved())
            .collect();
        let mut set = set.clone();
        for entry in set.entries.iter_mut().filter(|entry| entry.pinned.is_none()) {
            // Its owner may delete such a rule, so it is pinned too: no pass leans on it.
            entry.pinned = match self.keys.iter().find(|key| has_key(&entry.rule, key)) {
                Some(key) => Some(format!("it has the key {key}")),
                None => theirs.contains(&entry.rule.resolved()).then(|| "it is also a foreign rule".to_owned()),
            };
            entry.verbatim = entry.pinned.is_some()
                || match &self.listed {
                    Listed::None => false,
                    Listed::All => true,
                    Listed::Like(baseline) => baseline.iter().any(|required| passes_for(&entry.rule, required)),
                };
        }
        set
    }
}

/// The set with the foreign rules loaded after it. Each is its own dependency, so a proof covers every choice of them.
pub fn beside(mut set: RuleSet, foreign: Option<&Source>, target: &Target) -> RuleSet {
    let Some(foreign) = foreign else { return set };
    let theirs = load(foreign, target, true).set;
    set.depends_on_auditctl |= theirs.depends_on_auditctl;
    let own: HashSet<Rule> = set.rules().map(Rule::resolved).collect();
    let entries = theirs.entries.into_iter().map(|mut entry| {
        entry.deps.push(Dependency::Foreign(entry.lines[0].place()));
        Entry {
            order: MAX_LINES + entry.order,
            // Its own count is of the foreign file, and means nothing in this set. Any foreign rule may be absent anyway.
            hard_deps: 0,
            may_be_skipped: true,
            pinned: Some("it is a foreign rule".to_owned()),
            prepended: entry.lines[0].text.trim_start().starts_with("-A"),
            ..entry
        }
    });
    // The kernel refuses to append a duplicate.
    let entries = entries.filter(|entry| entry.prepended || !own.contains(&entry.rule.resolved()));
    let (ahead, behind): (Vec<Entry>, Vec<Entry>) = entries.partition(|entry| entry.prepended);
    set.entries.splice(0..0, ahead);
    set.entries.extend(behind);
    set
}

pub fn is_foreign(entry: &Entry) -> bool {
    entry.deps.iter().any(|dep| matches!(dep, Dependency::Foreign(_)))
}
