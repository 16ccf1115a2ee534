//! What grew and what shrank between two logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_store::Printed;

use crate::result::{Summary, Volume};

/// The result of `compare` on two results of `audit log`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Comparison {
    /// Of the two files.
    pub names: [String; 2],
    /// Whether each figure is projected to a day, so that logs of different lengths compare. Both need a period for that.
    pub per_day: bool,
    pub total: Growth,
    /// Rules are told by their text, since their lines move. Empty unless both results have them.
    pub by_rule: Vec<Growth>,
    pub by_key: Vec<Growth>,
    pub by_program: Vec<Growth>,
    pub notes: Vec<String>,
}

impl Printed for Comparison {
    const KIND: &str = "compare-audit-log";
}

/// One row in both logs. In a list, the greatest change comes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Growth {
    /// Null for the whole log, and for the events with no key or no program.
    pub name: Option<String>,
    pub before: Volume,
    pub after: Volume,
}

impl Growth {
    pub fn gained_bytes(&self) -> i128 {
        i128::from(self.after.bytes) - i128::from(self.before.bytes)
    }
}

type Rows = Vec<(Option<String>, Volume)>;

impl Comparison {
    pub fn of(names: [String; 2], sides: [&Summary; 2]) -> Comparison {
        let durations =
            sides[0].period.as_ref().zip(sides[1].period.as_ref()).map(|(a, b)| [a.duration_s, b.duration_s]);
        let scaled = |side: usize, Volume { events, bytes }: Volume| {
            let factor = durations.map_or(1.0, |durations| 86_400.0 / durations[side] as f64);
            Volume { events: (events as f64 * factor).round() as u64, bytes: (bytes as f64 * factor).round() as u64 }
        };
        let growths = |rows_of: &dyn Fn(&Summary) -> Rows| {
            let mut by_name: BTreeMap<Option<String>, [Volume; 2]> = BTreeMap::new();
            for (side, summary) in sides.into_iter().enumerate() {
                rows_of(summary)
                    .into_iter()
                    .for_each(|(name, volume)| by_name.entry(name).or_default()[side] += volume);
            }
            let growth = |(name, [before, after]): (_, [Volume; 2])| Growth {
                name,
                before: scaled(0, before),
                after: scaled(1, after),
            };
            let mut growths: Vec<Growth> = by_name.into_iter().map(growth).collect();
            growths.sort_by_key(|growth| std::cmp::Reverse(growth.gained_bytes().abs()));
            growths
        };
        let have_rules = sides.iter().all(|side| side.attribution.is_some());
        let rules = |side: &Summary| -> Rows {
            let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
            side.by_rule.iter().filter(|_| have_rules).map(|row| (Some(words(&row.line.text)), row.volume)).collect()
        };
        let [before, after] =
            [0, 1].map(|side| scaled(side, Volume { events: sides[side].events, bytes: sides[side].bytes }));
        let lacks_rows =
            |side: &&Summary| ["by_key", "by_program"].iter().any(|list| side.incomplete.contains_key(*list));
        let notes = [
            (durations.is_none(), "One of the logs has no times, so these are totals and not rates."),
            (
                durations.iter().flatten().any(|seconds| *seconds < 3600),
                "One of the logs covers less than an hour, so its day is only a rough projection.",
            ),
            (sides.iter().any(lacks_rows), "A small row that one result leaves out counts as 0 there."),
        ];
        Comparison {
            names,
            per_day: durations.is_some(),
            total: Growth { name: None, before, after },
            by_rule: growths(&rules),
            by_key: growths(&|side| side.by_key.iter().map(|row| (row.key.clone(), row.volume)).collect()),
            by_program: growths(&|side| side.by_program.iter().map(|row| (row.program.clone(), row.volume)).collect()),
            notes: notes.into_iter().filter(|note| note.0).map(|note| note.1.to_owned()).collect(),
        }
    }

    /// Each list that has rows, with what they are.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &[Growth])> {
        let lists = [("rule", &self.by_rule[..]), ("key", &self.by_key), ("program", &self.by_program)];
        lists.into_iter().filter(|(_, rows)| !rows.is_empty())
    }
}
