//! The facts about a target on which a tuned set rests. What was absent or unknown is not among them: the proof
//! covers whatever that becomes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::kernel::MeasuredKernel;
use crate::load::requested_rule;
use crate::rule::Field;
use crate::set::RuleSet;
use crate::source::Source;
use crate::target::{PathFact, Target, parent_of, without_trailing_slashes};
use crate::version::Version;

/// The facts about a target that must stay true for a tuned set to log what its source does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preconditions {
    pub arch: String,
    /// A series such as 6.12, or one release of it.
    pub kernel: Option<String>,
    /// Where the rules hold for one release alone, and by its measured facts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_kernel: Option<MeasuredKernel>,
    /// The release that it was tuned for. Another one breaks nothing by itself: the proof, made again, decides.
    pub auditctl: Option<String>,
    pub directories: BTreeSet<String>,
    /// Watches that a stored bundle has written with `path=`. The files need not exist.
    pub not_directories: BTreeSet<String>,
    pub users: BTreeMap<String, u32>,
    pub groups: BTreeMap<String, u32>,
}

fn series(Version(major, minor, _): Version) -> String {
    format!("{major}.{minor}")
}

fn release(Version(major, minor, patch): Version) -> String {
    format!("{major}.{minor}.{patch}")
}

/// The paths of the `-w` lines that have become `dir=`. Any other line meets a changed path just as its source does.
pub(crate) fn directories_of(tuned: &RuleSet) -> BTreeSet<String> {
    let rewritten = tuned.entries.iter().filter(|entry| entry.from_watch && entry.is_rewritten);
    rewritten.filter_map(|entry| entry.rule.watched_path()).filter(|path| *path != "/").map(str::to_owned).collect()
}

impl Preconditions {
    /// What any tuning of the source can rest on; given its result, what that one does.
    pub fn of(source: &Source, tuned: Option<&RuleSet>, target: &Target) -> Preconditions {
        let mut preconditions = Preconditions {
            arch: target.machine.to_string(),
            kernel: target.kernel.map(series),
            auditctl: target.auditctl.map(|version| version.to_string()),
            ..Preconditions::default()
        };
        for (rule, _) in source.lines.iter().filter_map(|line| requested_rule(&line.text, target)) {
            for field in rule.fields {
                match field {
                    Field::Account { attr, name, id: Some(id), .. } => {
                        if attr.is_user_id() { &mut preconditions.users } else { &mut preconditions.groups }
                            .insert(name, id);
                    }
                    _ if tuned.is_some() => {}
                    Field::Dir(path) => preconditions.note_directory(&path, target),
                    Field::Path(path) | Field::Watch(path) | Field::Exe { path, .. } => {
                        preconditions.note_directory(parent_of(&path), target)
                    }
                    _ => {}
                }
            }
        }
        preconditions.directories.extend(tuned.into_iter().flat_map(directories_of));
        preconditions
    }

    fn note_directory(&mut self, path: &str, target: &Target) {
        if target.facts.path(path).is_directory() && target.facts.lasts(path) {
            self.directories.insert(without_trailing_slashes(path).to_owned());
        }
    }

    /// For rules that hold on one kernel alone.
    pub fn with_exact_kernel(self, target: &Target) -> Preconditions {
        Preconditions {
            kernel: target.kernel.map(release),
            measured_kernel: target.known_kernel().measured.cloned(),
            ..self
        }
    }

    /// Each fact that is no longer so, in words.
    pub fn broken_by(&self, today: &Target) -> Vec<String> {
        let mut broken = Vec::new();
        let mut compare = |what: &str, was: Option<&String>, is: Option<String>| {
            if let Some(was) = was.filter(|was| Some(*was) != is.as_ref()) {
                broken.push(format!("{what} was {was}, and is {}", is.as_deref().unwrap_or("unknown")));
            }
        };
        let is_exact = self.kernel.as_ref().is_some_and(|kernel| kernel.matches('.').count() > 1);
        compare("the architecture", Some(&self.arch), Some(today.machine.to_string()));
        compare("the kernel", self.kernel.as_ref(), today.kernel.map(if is_exact { release } else { series }));
        compare("the kernel's release", self.measured_kernel.as_ref().map(|it| &it.release), today.release.clone());
        for (kind, was, is) in [("user", &self.users, &today.facts.users), ("group", &self.groups, &today.facts.groups)]
        {
            for (name, id) in was {
                compare(&format!("the {kind} {name}"), Some(&id.to_string()), is.get(name).map(u32::to_string));
            }
        }
        for (paths, was) in [(&self.directories, "a directory"), (&self.not_directories, "a file")] {
            for path in paths {
                let is = match today.facts.path(path) {
                    PathFact::Directory | PathFact::DirectoryLink => Some("a directory"),
                    PathFact::Absent if was == "a directory" => Some("absent"),
                    PathFact::File | PathFact::Absent => Some("a file"),
                    PathFact::Unknown => None,
                };
                compare(path, Some(&was.to_owned()), is.map(str::to_owned));
            }
        }
        broken
    }

    /// Those of the statements that must stay true.
    pub fn binding_statements(&self) -> BTreeSet<String> {
        self.statements().into_iter().filter(|statement| !statement.starts_with("auditctl ")).collect()
    }

    /// One line for each fact.
    pub fn statements(&self) -> BTreeSet<String> {
        let version = |version: &Option<String>| version.clone().unwrap_or_else(|| "of unknown version".to_owned());
        let ids = |kind: &str, ids: &BTreeMap<String, u32>| -> Vec<String> {
            ids.iter().map(|(name, id)| format!("the {kind} {name} is {id}")).collect()
        };
        [
            format!("the architecture is {}", self.arch),
            format!("the kernel is {}", version(&self.kernel)),
            format!("auditctl is {}", version(&self.auditctl)),
        ]
        .into_iter()
        .chain(
            self.measured_kernel.iter().map(|it| format!("the kernel's release is {}, as it was measured", it.release)),
        )
        .chain(self.directories.iter().map(|path| format!("{path} is a directory")))
        .chain(self.not_directories.iter().map(|path| format!("{path} is not a directory")))
        .chain(ids("user", &self.users))
        .chain(ids("group", &self.groups))
        .collect()
    }
}
