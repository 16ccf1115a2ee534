//! Paths that are not, on the target, what the rule takes them for.

use serde::{Deserialize, Serialize};

use super::at_boot::Compiled;
use super::finding::{Finding, named};
use super::subject::{Subject, line_of};
use crate::code::{Code, Severity};
use crate::load::wording::Wording;
use crate::objects::{Files, MisleadingPath, NamesOnly};
use crate::rule::{Field, Op};
use crate::source::Line;
use crate::target::{PathFact, is_within, without_trailing_slashes};

/// What systemd's `ProtectHome=` hides.
pub const HOMES: [&str; 3] = ["/home", "/root", "/run/user"];

/// What is known of the target beside the facts that decide how a set loads.
pub struct Host<'a> {
    pub service: Service,
    pub files: &'a dyn Files,
    /// The kernel's, each as `name=value`.
    pub audit_arguments: Vec<String>,
    /// If the set is the one that the target's augenrules makes.
    pub compiled: Option<Compiled>,
}

impl Host<'_> {
    /// Of which nothing else is known.
    pub fn with_service(service: Service) -> Host<'static> {
        Host { service, files: &NamesOnly, audit_arguments: Vec::new(), compiled: None }
    }
}

/// The service that loads the rules at boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    #[default]
    Unknown,
    SeesHomes,
    /// By `ProtectHome=`, in the unit of this name.
    HidesHomes(String),
}

impl Service {
    /// From the unit's text, then its drop-ins'. The last setting wins.
    pub fn of_unit<'a>(name: &str, texts: impl Iterator<Item = &'a String>) -> Service {
        let settings = texts.flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
        let value = settings
            .filter(|(setting, _)| setting.trim() == "ProtectHome")
            .last()
            .map(|(_, value)| value.trim().to_ascii_lowercase());
        // `read-only` shows the real files.
        let hides = value.is_some_and(|value| ["yes", "true", "on", "1", "tmpfs"].contains(&value.as_str()));
        if hides { Service::HidesHomes(name.to_owned()) } else { Service::SeesHomes }
    }
}

pub fn check(subject: &Subject<'_>, host: &Host<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in &subject.set.entries {
        let (rule, line) = (&entry.rule, line_of(entry));
        for field in &rule.fields {
            let Some(path) = field.path() else { continue };
            let found = misleading(field, host.files, line).or_else(|| wildcard(subject, path, line));
            findings
                .extend(found.or_else(|| symlink(subject, field, path, line)).or_else(|| kind(subject, field, line)));
            findings.extend(protected_home(&host.service, path, line));
        }
        if rule.is_hashed() && rule.exe().is_some() {
            let reason = "once the watched file has been replaced, some kernels compare `exe` with that file";
            findings.push(Finding::new(
                Code::ExeOnWatch,
                line,
                reason,
                "watch its directory with `dir=`, or load the rules again after each change",
            ));
        }
    }
    for (stale, last) in subject.set.stale_spellings(&subject.target.facts) {
        let related = vec![line_of(last).clone()];
        let by = named(&related, line_of(stale));
        let reason =
            format!("once its file is replaced this watch stops working, since {by} names the file by another path");
        findings.push(
            Finding::new(Code::RivalWatch, line_of(stale), reason, "spell the path alike in both").related(related),
        );
    }
    findings
}

fn misleading(field: &Field, files: &dyn Files, line: &Line) -> Option<Finding> {
    let why = MisleadingPath::of(field, files)?;
    let holds = if matches!(field, Field::Exe { op: Op::Ne, .. }) { "holds for every process" } else { "never holds" };
    let (code, fix) = match &why {
        MisleadingPath::OwnProcess(_) => {
            (Code::ProcSelf, "name the process by its number, or watch /proc with other fields".to_owned())
        }
        MisleadingPath::Script(path, _) => (
            Code::ScriptExe,
            format!("to log its start, write `-w {path} -p x`; no rule can tell its other calls apart"),
        ),
    };
    Some(Finding::new(code, line, format!("{why}, so this field {holds}"), fix))
}

fn kind(subject: &Subject<'_>, field: &Field, line: &Line) -> Option<Finding> {
    let path = field.watched_path()?;
    let (reason, own, other) = match (field, subject.target.facts.path(path)) {
        (Field::Path(_), PathFact::Directory) => (
            "a directory, and `path=` sees only its entries come and go, not what is done to the files in it",
            "path",
            "dir",
        ),
        (Field::Dir(_), PathFact::File) => {
            ("no directory, and the kernel drops a `dir=` rule once its file is replaced", "dir", "path")
        }
        _ => return None,
    };
    let with_other =
        |name: &str, _: &str| (name == own).then(|| ('F', format!("{other}={}", without_trailing_slashes(path))));
    let fix = format!("write {}", Wording::of(&line.text).with_fields(with_other));
    Some(Finding::new(Code::PathKind, line, format!("{path} is {reason}"), fix))
}

fn wildcard(subject: &Subject<'_>, path: &str, line: &Line) -> Option<Finding> {
    let is_between = |open: char, close: char| path.split_once(open).is_some_and(|(_, rest)| rest.contains(close));
    let has_wildcard =
        path.contains(['*', '?']) || is_between('[', ']') || (is_between('{', '}') && path.contains(','));
    let exists = !matches!(subject.target.facts.path(path), PathFact::Absent | PathFact::Unknown);
    let reason = format!("nothing expands wildcards here, so this is about a file whose very name is {path}");
    (has_wildcard && !exists)
        .then(|| Finding::new(Code::Wildcard, line, reason, "watch the directory, or write a rule for each file"))
}

fn symlink(subject: &Subject<'_>, field: &Field, path: &str, line: &Line) -> Option<Finding> {
    // A path with a final slash is not among the links, and the kernel does follow it.
    let end = subject.target.facts.links.get(path)?;
    let effect = match field {
        Field::Exe { .. } => "a running program is never the link itself",
        _ => "the kernel watches the link itself, and not what is done through it",
    };
    Some(Finding::new(
        Code::Symlink,
        line,
        format!("{path} is a symbolic link to {end}; {effect}"),
        format!("write a rule for {end}"),
    ))
}

fn protected_home(service: &Service, path: &str, line: &Line) -> Option<Finding> {
    let home = HOMES.into_iter().find(|home| is_within(path, home))?;
    let finding = |reason: String| {
        Finding::new(Code::ProtectedHome, line, reason, "set `ProtectHome=false` in a drop-in for that service")
    };
    match service {
        Service::SeesHomes => None,
        Service::HidesHomes(unit) => Some(finding(format!(
            "{unit} has `ProtectHome=`, so at boot this rule is put on an empty stand-in for {home}, or refused"
        ))),
        Service::Unknown => {
            let reason = format!(
                "if the service that loads the rules has `ProtectHome=`, it cannot see {home}; the target has no such unit to check"
            );
            Some(finding(reason).at_most(Severity::Note))
        }
    }
}
