//! What the target's files add to an event: the names that the kernel collects beside those that a call is given, and
//! whether a record's file is the one of that name here.

use std::fmt;

use super::logged::LoggedEvent;
use super::partial::{EventType, Location, O_CREAT, PartialEvent, PathItem};
use crate::kernel::{Feature, Has, Kernel};
use crate::objects::{Files, follow, programs_of_script, runners};
use crate::rule::Attr;
use crate::target::parent_of;

/// A condition of a case that is no rule's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assumption {
    Creates,
    Uncached,
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Assumption::Creates => "the open has O_CREAT",
            Assumption::Uncached => "the name is not in the kernel's cache",
        })
    }
}

fn is_exec(event_type: EventType) -> bool {
    matches!(event_type.call_name(), Some("execve" | "execveat"))
}

fn first_path(partial: &PartialEvent) -> Option<&str> {
    partial
        .files
        .iter()
        .flatten()
        .find_map(|file| if let Location::At(path, _) = &file.location { Some(&**path) } else { None })
}

/// Puts a script's interpreter in its place, and adds the files that an execve opens by itself. It says what it did.
pub fn with_runners(partial: &mut PartialEvent, files: &dyn Files) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(exe) = partial.exe.clone()
        && let Some((first, later)) = programs_of_script(files, &files.real_path(&exe, true))
    {
        partial.exe = if is_exec(partial.event_type) { Some(first) } else { later };
        let program = partial.exe.as_deref().unwrap_or("its interpreter");
        remarks.push(format!("{exe} is a script, so the program is {program}."));
    }
    let has_failed = partial.numbers.get(&Attr::Success) == Some(&0);
    if let Some(path) = first_path(partial).filter(|_| is_exec(partial.event_type) && !has_failed) {
        let opened: Vec<String> =
            runners(files, &files.real_path(path, true)).iter().map(|it| it.path().into()).collect();
        remarks
            .extend(opened.first().map(|_| format!("To run {path}, the kernel also opens {}.", opened.join(" and "))));
        partial.files.iter_mut().for_each(|names| names.extend(opened.iter().map(|path| PathItem::at(path))));
    }
    remarks
}

/// An open with `O_CREAT` also notes the directory of its last name, and of each link that this leads through. These
/// are the event with such directories, each under its assumptions, and last without any that are in doubt.
pub fn with_directories(
    partial: &PartialEvent,
    files: &dyn Files,
    kernel: Kernel<'_>,
) -> Vec<(Vec<Assumption>, PartialEvent)> {
    let in_flags = |attr: Attr| partial.numbers.get(&attr).map(|flags| flags & O_CREAT != 0).or(partial.creates);
    let creates = match partial.event_type.call_name() {
        Some("creat") => Some(true),
        Some("open") => in_flags(Attr::A1),
        Some("openat") => in_flags(Attr::A2),
        Some("openat2") => partial.creates,
        _ => Some(false),
    };
    let Some(path) = first_path(partial).filter(|_| creates != Some(false)) else {
        return vec![(Vec::new(), partial.clone())];
    };
    let (end, links) = follow(files, path, true, partial.numbers.get(&Attr::Pid).copied());
    let with = |has_end: bool, links: &[String]| {
        // Each directory takes the place of the one before among the names, but the trees around it are kept.
        let passed = links.iter().map(|link| PathItem::directory(Location::Within(parent_of(link).to_owned())));
        let last = has_end.then(|| PathItem::directory(Location::At(parent_of(&end).to_owned(), true)));
        let names = last.into_iter().chain(passed).chain(partial.files.iter().flatten().cloned());
        PartialEvent { files: Some(names.collect()), ..partial.clone() }
    };
    let assumptions = Vec::from_iter(creates.is_none().then_some(Assumption::Creates));
    let mut readings = match kernel.has(Feature::CachedCreate) == Has::No {
        true => vec![(assumptions, with(true, &links))],
        false => vec![
            ([&assumptions[..], &[Assumption::Uncached]].concat(), with(true, &links)),
            (assumptions, with(files.is_absent(&end), &[])),
        ],
    };
    readings.extend(creates.is_none().then(|| (Vec::new(), partial.clone())));
    readings
}

/// The event by its records' inodes, without the names that are known to mean other files on the target.
pub fn by_inodes(logged: &LoggedEvent, files: &dyn Files) -> (PartialEvent, Vec<String>) {
    let (mut partial, mut remarks) = (logged.partial.clone(), Vec::new());
    let mut is_apart = logged.is_confined_to_container;
    remarks.extend(
        is_apart.then(|| "Its label is a container's, whose files and programs are not the host's.".to_owned()),
    );
    for file in partial.files.iter_mut().flatten() {
        file.identity = file.recorded_identity();
        let (Some(recorded), Location::At(path, follows)) = (file.identity, &file.location) else { continue };
        let real = follow(files, path, *follows, None).0;
        let here = files.identity(&real);
        let is_other = match here.or_else(|| files.identity(parent_of(&real))).filter(|_| files.are_live()) {
            _ if here.is_some_and(|(own, _)| own == recorded) => false,
            _ if logged.is_confined_to_container => true,
            // An overlay has no disk of its own. The numbers of disks can change at a reboot.
            Some((own, _)) if own.device != recorded.device => recorded.device.0 == 0,
            // A file that was replaced since has changed since.
            Some((_, changed)) => here.is_some() && logged.seconds.is_some_and(|seconds| changed < seconds),
            None => false,
        };
        if is_other {
            let remark = format!("Its {path} is not the target's file of that name, as in a container or a chroot.");
            remarks.extend((!std::mem::replace(&mut is_apart, true)).then_some(remark));
            file.location = Location::Apart(path.clone());
        }
    }
    if is_apart {
        // A host's program may be mounted there too.
        partial.exe = None;
    }
    (partial, remarks)
}
