//! What the mere presence of watches does, and the order in which they were loaded (`audit_update_watch`).
//! The interpreter does not model that history, so a difference here leaves the question open.

use std::collections::BTreeSet;

use super::search::Search;
use crate::reach::Reach;
use crate::rule::{Field, Rule};
use crate::set::Entry;

impl Search<'_> {
    /// Any watch on a file makes its deletion run the inode filter early, for every other watch too.
    pub fn compare_watched_paths(&mut self) {
        let watched = self.sets.map(|set| {
            set.rules().filter(|rule| rule.is_hashed()).filter_map(Rule::watched_path).collect::<BTreeSet<_>>()
        });
        let may_see_deletion = |rule: &Rule| {
            rule.is_hashed()
                && Reach::of(rule, self.tables).intersects(&Reach::by(self.tables, |table| table.may_remove_entry))
        };
        let seeing: BTreeSet<Option<&str>> = self
            .sets
            .iter()
            .flat_map(|set| set.rules())
            .filter(|rule| may_see_deletion(rule))
            .map(Rule::watched_path)
            .collect();
        if let Some(path) =
            watched[0].symmetric_difference(&watched[1]).find(|path| seeing.iter().any(|other| *other != Some(path)))
        {
            self.doubt(format!(
                "only one set watches {path}, so deleting it may change which other watch names the event"
            ));
        }
    }

    pub fn compare_order_of_loading(&mut self) {
        let [a, b] = self.sets.map(|set| set.watches_by_file_name());
        for (name, own) in &a {
            let Some(other) = b.get(name) else { continue };
            let [own_spellings, other_spellings] = [own, other].map(|watches| spellings(watches));
            let paths = |spellings: &[(&str, Vec<Rule>)]| {
                spellings.iter().map(|spelling| spelling.0.to_owned()).collect::<Vec<_>>()
            };
            let are_interchangeable =
                own_spellings.iter().map(|spelling| &spelling.1).eq(other_spellings.iter().map(|spelling| &spelling.1));
            let keeps_last_spelling = paths(&own_spellings) == paths(&other_spellings) || are_interchangeable;
            let is_in_order = |watches: &[&Entry]| watches.is_sorted_by_key(|entry| entry.order);
            let is_rebuilt_alike = (is_in_order(own) && is_in_order(other)) || history(own) == history(other);
            if !(keeps_last_spelling && is_rebuilt_alike) {
                self.doubt(format!(
                    "the watches on files named {name} load in another order, which shows once such a file is replaced"
                ));
            }
        }
    }
}

fn as_loaded<'a>(watches: &[&'a Entry]) -> Vec<(usize, &'a Entry)> {
    let mut ranked: Vec<(usize, &Entry)> = watches.iter().copied().enumerate().collect();
    ranked.sort_by_key(|(_, entry)| entry.order);
    ranked
}

/// Each spelling in the order in which it is first loaded, with its rules less the path.
fn spellings<'a>(watches: &[&'a Entry]) -> Vec<(&'a str, Vec<Rule>)> {
    let mut spellings: Vec<(&str, Vec<Rule>)> = Vec::new();
    for (path, rule) in
        as_loaded(watches).into_iter().filter_map(|(_, entry)| Some((entry.rule.watched_path()?, &entry.rule)))
    {
        let fields: Vec<Field> = rule.fields.iter().filter(|field| field.watched_path().is_none()).cloned().collect();
        let rule = Rule { fields, ..rule.clone() };
        match spellings.iter_mut().find(|spelling| spelling.0 == path) {
            Some(known) => known.1.push(rule),
            None => spellings.push((path, vec![rule])),
        }
    }
    spellings
}

/// The rank and the effect of each watch, in the order of loading.
fn history<'a>(watches: &[&'a Entry]) -> Vec<impl PartialEq + use<'a>> {
    as_loaded(watches)
        .into_iter()
        .map(|(rank, entry)| (rank, entry.rule.watched_path(), entry.rule.action, &entry.rule.key))
        .collect()
}
