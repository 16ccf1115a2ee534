//! What the kernel demands of a rule that auditctl has accepted.

use super::refused::Refused;
use crate::kernel::{Feature, Has};
use crate::rule::{Attr, Field, List, Op, Rule};
use crate::set::Dependency;
use crate::target::{Form, PathFact, Target, parent_of, without_trailing_slashes};

/// The checks that hold on any target (`audit_to_watch`, `audit_make_tree`, `audit_alloc_mark`).
pub fn check(rule: &Rule) -> Result<(), Refused> {
    let count = |is_wanted: fn(&Field) -> bool| rule.fields.iter().filter(|field| is_wanted(field)).count();
    if count(|field| field.watched_path().is_some() || field.attr() == Some(Attr::Inode)) > 1 {
        return Err(
            Refused::new("the kernel takes only one of path, dir and inode in a rule").fix("write one rule for each")
        );
    }
    if count(|field| matches!(field, Field::Exe { .. })) > 1 {
        return Err(Refused::new("the kernel takes only one exe in a rule").fix("write one rule for each"));
    }
    for field in &rule.fields {
        let Some(path) = field.path() else { continue };
        if !path.starts_with('/') {
            return Err(Refused::new(format!("the path `{path}` does not start with `/`")));
        }
        let names_no_entry = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        if names_no_entry && matches!(field, Field::Path(_) | Field::Exe { .. }) {
            return Err(Refused::new(format!("`{path}` must end in a file's name")).fix("use `dir=` for a directory"));
        }
    }
    Ok(())
}

/// How likely a dependency is to be missing, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// Nothing says that it is missing today, but it may be at a later load.
    Unsettled,
    Unknown,
    Absent,
}

/// Something that a rule depends on, and that the target lacks or may lack.
pub type UnmetDependency = (Dependency, Presence);

/// What the rule needs of the target that it lacks, or may lack.
pub fn unmet_deps(rule: &Rule, target: &Target) -> Vec<UnmetDependency> {
    let path_dep = |path: &str, must_be_directory: bool| {
        let presence = match target.facts.path(path) {
            PathFact::Unknown => Presence::Unknown,
            PathFact::Absent => Presence::Absent,
            PathFact::File if must_be_directory => Presence::Absent,
            _ if target.is_settled(path) => return None,
            _ => Presence::Unsettled,
        };
        let dep = if must_be_directory || target.later.is_none() { Dependency::Path } else { Dependency::AnyFile };
        Some((dep(without_trailing_slashes(path).to_owned()), presence))
    };
    let of_fields = rule.fields.iter().filter_map(|field| match field {
        Field::Path(path) | Field::Watch(path) | Field::Exe { path, .. } => path_dep(parent_of(path), true),
        Field::Dir(path) => path_dep(path, path.ends_with('/')),
        Field::Account { attr, name, id: None, .. } => Some((Dependency::account(*attr, name), Presence::Unknown)),
        Field::Account { attr, name, .. } if target.later == Some(Form::File) && name != "root" => {
            Some((Dependency::account(*attr, name), Presence::Unsettled))
        }
        // SELinux refuses every label until it has a policy, and AppArmor one of a profile that it lacks.
        Field::Label(test) if target.later.is_some() || target.facts.lacks_selinux_policy => {
            let presence = if target.facts.lacks_selinux_policy { Presence::Absent } else { Presence::Unsettled };
            Some((Dependency::Policy(format!("{}{}{}", test.label, test.op, test.text)), presence))
        }
        _ => None,
    });
    let feature = features(rule).filter(|it| target.kernel.is_some() && !target.surely_has(*it)).max();
    of_fields
        .chain(rule.exe().and_then(|program| unmet_program(program, target)))
        .chain(feature.map(|feature| (Dependency::Kernel(feature), Presence::Unknown)))
        .collect()
}

/// Some kernels refuse an `exe` whose file is absent, and a plain file may meet one of those later.
fn unmet_program(program: &str, target: &Target) -> Option<UnmetDependency> {
    let is_affected = target.kernel.is_some() && !target.surely_has(Feature::AbsentExe);
    let presence = match target.facts.path(program) {
        PathFact::Absent | PathFact::Unknown if is_affected => Presence::Unknown,
        _ if target.later == Some(Form::File) || (is_affected && !target.is_settled(program)) => Presence::Unsettled,
        _ => return None,
    };
    Some((Dependency::Other(format!("the program {program}, or a kernel that does without it")), presence))
}

/// Today's kernel refuses what it is known to lack. A later load may meet another.
pub fn check_features(rule: &Rule, target: &Target) -> Result<(), Refused> {
    let is_absent = |path| target.facts.path(path) == PathFact::Absent;
    let mut needed = features(rule).chain(rule.exe().filter(|path| is_absent(path)).map(|_| Feature::AbsentExe));
    match needed.find(|feature| target.later.is_none() && target.known_kernel().has(*feature) == Has::No) {
        Some(feature) => Err(Refused::new(format!("this kernel lacks {}", feature.title())).fix("remove the line")),
        None => Ok(()),
    }
}

fn features(rule: &Rule) -> impl Iterator<Item = Feature> {
    let of_list = match rule.list {
        List::Uring => Some(Feature::UringList),
        List::Filesystem => Some(Feature::FilesystemList),
        _ => None,
    };
    let of_fields = rule.fields.iter().filter_map(|field| match (field, field.attr()) {
        (_, Some(Attr::SaddrFam)) => Some(Feature::SaddrFam),
        (_, Some(Attr::Session)) => Some(Feature::SessionId),
        (Field::Exe { op: Op::Ne, .. }, _) => Some(Feature::ExeNotEqual),
        (Field::Exe { .. }, _) => Some(Feature::Exe),
        _ => None,
    });
    of_fields.chain(of_list)
}

/// The paths whose facts decide how this rule loads.
pub fn paths_consulted(rule: &Rule) -> impl Iterator<Item = &str> {
    rule.watched_path().into_iter().chain(rule.exe()).flat_map(|path| [without_trailing_slashes(path), parent_of(path)])
}
