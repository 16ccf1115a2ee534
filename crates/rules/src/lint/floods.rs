//! Rules that write records faster than anyone meant. All of it is rule of thumb.

use std::collections::BTreeSet;

use systoll_text::listed;

use super::finding::Finding;
use super::subject::{Subject, argument_of, line_of};
use crate::code::{Code, Severity};
use crate::describe;
use crate::kernel::{Feature, Has};
use crate::mask::Mask;
use crate::names::fs_type;
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, List, Op, Perm, Rule, UNSET};
use crate::set::Entry;
use crate::target::{is_within, parent_of, without_trailing_slashes};
use crate::version::Version;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Frequency {
    /// In a build, a backup or an upgrade.
    Bursts,
    /// On some machines, all day.
    Often,
    /// On any machine that is in use.
    Constant,
}

#[rustfmt::skip]
const BUSY_CALLS: [(Frequency, &str); 3] = [
    (Frequency::Constant, "read write readv writev pread64 pwrite64 open openat close stat lstat fstat newfstatat statx lseek \
        access faccessat faccessat2 readlink readlinkat getdents64 fcntl ioctl mmap munmap mprotect brk madvise futex \
        poll ppoll select pselect6 epoll_wait epoll_pwait epoll_ctl recvfrom recvmsg sendto sendmsg rt_sigaction \
        rt_sigprocmask nanosleep clock_nanosleep sched_yield"),
    (Frequency::Often, "execve clone clone3 exit_group socket connect accept accept4 semop semtimedop fsync fdatasync"),
    (Frequency::Bursts, "unlink unlinkat rename renameat chmod fchmod fchmodat chown fchown fchownat lchown"),
];

/// A rule on one of the places, or on a directory above it, is busy for this kind of use.
struct BusyPath {
    frequency: Frequency,
    perm: Perm,
    /// Whether only daemons work there, which have no login user.
    is_of_daemons: bool,
    places: &'static str,
    why: &'static str,
}

const fn busy(frequency: Frequency, perm: Perm, places: &'static str, why: &'static str) -> BusyPath {
    BusyPath { frequency, perm, is_of_daemons: false, places, why }
}

const fn of_daemons(frequency: Frequency, places: &'static str, why: &'static str) -> [BusyPath; 2] {
    [
        BusyPath { frequency, perm: Perm::READ, is_of_daemons: true, places, why },
        BusyPath { frequency, perm: Perm::WRITE, is_of_daemons: true, places, why },
    ]
}

const LIBRARIES: &str = "/lib64 /usr/lib64 /lib/LIBS /usr/lib/LIBS";
#[rustfmt::skip]
const BUSY_PLACES: [&[BusyPath]; 3] = [
    &[
        busy(Frequency::Constant, Perm::READ, LIBRARIES, "every program reads its libraries there as it starts"),
        busy(Frequency::Constant, Perm::READ, "/etc/ld.so.cache /etc/passwd /etc/group /etc/nsswitch.conf /etc/localtime \
            /usr/lib/locale /usr/share/locale /usr/share/zoneinfo", "nearly every program reads there as it starts"),
        busy(Frequency::Constant, Perm::READ, "/proc /sys/devices /sys/fs/cgroup", "monitors and runtimes read there without pause"),
        busy(Frequency::Constant, Perm::READ, "/home/USER /tmp /dev/null", "shells, editors and interpreters read there all the time"),
        busy(Frequency::Constant, Perm::WRITE, "/tmp /dev/null /dev/shm /run/systemd", "programs write there all the time"),
        busy(Frequency::Often, Perm::WRITE, "/home/USER /var/tmp /var/cache /var/log /proc", "many programs write there"),
        busy(Frequency::Often, Perm::READ, "/etc/hosts /etc/resolv.conf /etc/ssl/certs /etc/pki/tls/certs /dev/urandom /usr/bin \
            /bin /var/log /run/systemd", "many programs read there"),
        busy(Frequency::Often, Perm::EXEC, "/usr/bin /bin", "nearly every command is run from there"),
        busy(Frequency::Often, Perm::EXEC, LIBRARIES, "every program is started by the dynamic loader there"),
        busy(Frequency::Bursts, Perm::READ, "/opt /srv", ""),
        busy(Frequency::Bursts, Perm::WRITE, "/srv", ""),
    ],
    &of_daemons(Frequency::Constant, "/var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/kubelet",
        "containers keep their files there"),
    &of_daemons(Frequency::Often, "/var/lib/postgresql /var/lib/pgsql /var/lib/mysql /var/lib/mongodb",
        "a database keeps its files there"),
];

/// The findings on rules that log too much, and which rules those are.
pub struct Floods {
    pub findings: Vec<Finding>,
    /// The entries that can fill a backlog, if only in a burst.
    pub busy: Vec<usize>,
}

pub fn check(subject: &Subject<'_>, idle: &BTreeSet<usize>) -> Floods {
    let abi = subject.tables[0].abi;
    let calls = BUSY_CALLS.map(|(frequency, names)| (frequency, abi.mask_of(names)));
    let mut floods = Floods { findings: module_paths(subject, idle).into_iter().collect(), busy: Vec::new() };
    for (index, entry) in subject.entries().filter(|(index, _)| !idle.contains(index)) {
        let rule = &entry.rule;
        if rule.action != Action::Always || rule.fields.iter().any(picks_few) {
            continue;
        }
        let reach = || if rule.list == List::Task { Mask::ALL } else { Reach::of(rule, subject.tables).native() };
        let by_call = || {
            let (reach, told) = (reach(), |mask: Mask| describe::calls(&mask.iter().map(|nr| (abi, nr)).collect(), 3));
            let (frequency, busy) = calls.iter().find(|(_, busy)| reach.intersects(busy))?;
            let how = if *frequency == Frequency::Constant { "all the time" } else { "often" };
            Some((*frequency, format!("this logs {}, which programs call {how}", told(reach & *busy))))
        };
        let found = rule.watched_path().map_or_else(by_call, |path| by_place(subject, entry, path, reach));
        let Some((frequency, why)) = found else { continue };
        floods.busy.push(index);
        let ids =
            || rule.fields.iter().filter_map(Field::as_number).filter(|it| it.0.is_user_id() || it.0.is_group_id());
        let is_of_one_account = ids().any(|(_, op, id)| op == Op::Eq && id != 0 && id != UNSET);
        let severity = match frequency {
            Frequency::Constant if !is_of_one_account => Severity::Warning,
            Frequency::Constant => Severity::Note,
            Frequency::Often if ids().next().is_none() => Severity::Note,
            _ => continue,
        };
        let reason =
            format!("{why}. Each event is written to the log as the program waits, which `audit cost` leaves out");
        let fix = match rule.watched_path() {
            Some(_) => {
                "watch fewer files or fewer kinds of use, or only failures; `systoll bill` counts what a workload would log"
            }
            None => "narrow it by path, program or result; `systoll bill` counts what a workload would log",
        };
        floods.findings.push(Finding::new(Code::BusyRule, line_of(entry), reason, fix).at_most(severity));
    }
    floods
}

/// Whether the field leaves out an ordinary program's successful calls.
fn picks_few(field: &Field) -> bool {
    match (field, field.as_number()) {
        (Field::Compare { op: Op::Ne, .. } | Field::Exe { op: Op::Eq, .. }, _) => true,
        (Field::Label(test), _) => test.op == Op::Eq,
        (_, Some((Attr::Success, op, value))) => !op.holds(1, value),
        (_, Some((Attr::Exit, op, value))) => !op.holds(0, value),
        (_, Some((Attr::FileType, op, kind))) => !op.holds(crate::event::ordinary(Attr::FileType), kind),
        (_, Some((Attr::Inode | Attr::Pid | Attr::Ppid | Attr::Session, op, _))) => op == Op::Eq,
        (_, Some((Attr::DevMajor | Attr::DevMinor | Attr::Pers, op, _))) => op != Op::Ne,
        (_, Some((_, op, _))) => op != Op::Ne && argument_of(field).is_some(),
        _ => false,
    }
}

fn by_place(subject: &Subject<'_>, entry: &Entry, path: &str, reach: impl Fn() -> Mask) -> Option<(Frequency, String)> {
    let (rule, facts) = (&entry.rule, &subject.target.facts);
    // Only the link itself is watched.
    if facts.links.contains_key(path) {
        return None;
    }
    let real = without_trailing_slashes(facts.real_path(path));
    // What a target lacks today will most likely be what it is everywhere else.
    let is_tree = entry.from_watch || rule.fields.iter().any(|field| matches!(field, Field::Dir(_)));
    let name = real.rsplit('/').next().unwrap_or_default();
    let place = match parent_of(real) {
        "/home" if !name.contains('.') || facts.path(path).is_directory() => "/home/USER".to_owned(),
        folder if name.ends_with("-linux-gnu") => format!("{folder}/LIBS"),
        _ if name.starts_with("libc.so") || name.starts_with("ld-linux") => "/lib64".to_owned(),
        _ => real.to_owned(),
    };
    // `path=` on a directory sees nothing of the files in it.
    if !is_tree && facts.path(path).is_directory() {
        return None;
    }
    let spares_daemons =
        rule.fields.iter().filter_map(Field::as_number).any(|it| it.0 == Attr::Auid && !it.1.holds(UNSET, it.2));
    let is_hit = |busy: &&BusyPath| {
        let calls = || subject.tables[0].abi.mask_of(if busy.perm == Perm::EXEC { "execve" } else { "open openat" });
        rule.perms().all(|perm| perm.intersects(busy.perm))
            && !(busy.is_of_daemons && spares_daemons)
            && busy.places.split_whitespace().any(|busy| busy == place || (is_tree && is_within(busy, &place)))
            && reach().intersects(&calls())
    };
    let busy = BUSY_PLACES.into_iter().flatten().filter(is_hit).min_by_key(|busy| std::cmp::Reverse(busy.frequency))?;
    Some((busy.frequency, format!("{path} is a busy place: {}", busy.why)))
}

/// Each file that a module makes in tracefs or debugfs gives the call that loads it two PATH records.
fn module_paths(subject: &Subject<'_>, idle: &BTreeSet<usize>) -> Option<Finding> {
    let target = subject.target;
    if (target.kernel.is_some() && target.known_kernel().has(Feature::FilesystemList) != Has::Yes)
        || target.auditctl.is_some_and(|it| it < Version(2, 8, 0))
    {
        return None;
    }
    let loads = subject.tables[0].abi.mask_of("init_module finit_module");
    let logs_loads = |rule: &Rule| {
        rule.action == Action::Always
            && rule.list == List::Exit
            && !rule.needs_name()
            && rule.mask != Mask::ALL
            && rule.mask.intersects(&loads)
            && Reach::of(rule, subject.tables).native().intersects(&loads)
    };
    let (_, entry) = subject.entries().find(|(index, entry)| !idle.contains(index) && logs_loads(&entry.rule))?;
    let never = subject.set.rules().filter(|rule| rule.list == List::Filesystem && rule.action == Action::Never);
    let tests: Vec<_> = never.flat_map(|rule| &rule.fields).filter_map(Field::as_number).collect();
    let is_noted = |kind: &&str| {
        fs_type(kind, Version(3, 0, 0)).is_some_and(|magic| tests.iter().all(|it| !it.1.holds(magic, it.2)))
    };
    let kinds: Vec<&str> = ["tracefs", "debugfs"].into_iter().filter(is_noted).collect();
    kinds.first()?;
    let lines: Vec<String> = kinds.iter().map(|kind| format!("`-a never,filesystem -F fstype={kind}`")).collect();
    let reason = format!(
        "loading one module can write thousands of PATH records, for the files that it makes in {}",
        kinds.join(" and ")
    );
    let fix = format!("add {}, unless you watch files there", listed(&lines));
    Some(Finding::new(Code::ModulePaths, line_of(entry), reason, fix))
}
