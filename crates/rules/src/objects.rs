//! The kernel matches files, not names. This is what the target's files say of the file behind a name.

use std::fmt;

use crate::rule::Field;
use crate::target::parent_of;

const MAX_LINKS: usize = 40;
/// The kernel gives up on a longer chain of scripts.
const MAX_INTERPRETERS: usize = 5;
/// Where `env` finds a program, with the usual `PATH`.
const PROGRAM_FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// The device and inode by which the kernel knows a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The major and the minor number.
    pub device: (u32, u32),
    pub inode: u64,
}

/// What the kernel runs when it is asked to run a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runner {
    /// With the line after `#!`.
    Interpreter(String),
    /// The file itself, and this dynamic loader.
    Loader(String),
}

/// The target's files. What cannot be read is unknown. All but `real_path` take a path that it has given.
pub trait Files {
    /// With its symbolic links resolved, as far as it exists. A final one is followed only if asked.
    fn real_path(&self, path: &str, follow_last: bool) -> String;

    /// With the second in which it last changed, its name included.
    fn identity(&self, _real: &str) -> Option<(Identity, i64)> {
        None
    }

    /// A symbolic link's text.
    fn link(&self, _real: &str) -> Option<String> {
        None
    }

    fn runner(&self, _real: &str) -> Option<Runner> {
        None
    }

    fn is_absent(&self, _real: &str) -> bool {
        false
    }

    /// Whether these are the running machine's files and no copy, so that their numbers are those of its records.
    fn are_live(&self) -> bool {
        false
    }
}

/// A target of whose files nothing is known.
pub struct NamesOnly;

impl Files for NamesOnly {
    fn real_path(&self, path: &str, _: bool) -> String {
        format!("/{}", parts(path).join("/"))
    }
}

fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect()
}

/// The rest of a path that leads into the `/proc` folder of whichever process looks it up.
pub(crate) fn in_own_process(path: &str) -> Option<String> {
    match &parts(path)[..] {
        ["proc", "self" | "thread-self", rest @ ..] => Some(rest.join("/")),
        ["dev", rest @ ..] if rest.first() == Some(&"fd") => Some(rest.join("/")),
        _ => None,
    }
}

/// Where a path leads, and the symbolic links that it ends in on the way there. `/proc/self` is the process `pid`, and
/// stays as it is without one.
pub fn follow(files: &dyn Files, path: &str, follow_last: bool, pid: Option<u32>) -> (String, Vec<String>) {
    let (mut path, mut links) = (path.to_owned(), Vec::new());
    loop {
        path = match (in_own_process(&path), pid) {
            (Some(rest), _) if rest.starts_with("root/") => rest["root".len()..].to_owned(),
            (Some(rest), _) if rest.starts_with("net/") => format!("/proc/{rest}"),
            (Some(rest), Some(pid)) => return (format!("/proc/{pid}/{rest}").trim_end_matches('/').to_owned(), links),
            (Some(rest), None) => return (format!("/proc/self/{rest}").trim_end_matches('/').to_owned(), links),
            (None, _) => path,
        };
        let real = files.real_path(&path, false);
        // The text of a link in /proc may be a path of another mount namespace.
        let may_follow = follow_last && links.len() < MAX_LINKS && !real.starts_with("/proc/");
        match may_follow.then(|| files.link(&real)).flatten() {
            Some(text) if text.starts_with('/') => path = text,
            Some(text) => path = format!("{}/{text}", parent_of(&real)),
            None if follow_last => return (files.real_path(&real, true), links),
            None => return (real, links),
        }
        links.push(real);
    }
}

/// The files that an execve of this one also opens: each interpreter, and then the dynamic loader.
pub(crate) fn runners(files: &dyn Files, real: &str) -> Vec<Runner> {
    let next = |runner: &Runner| match runner {
        Runner::Interpreter(_) => files.runner(&files.real_path(runner.path(), true)),
        Runner::Loader(_) => None,
    };
    std::iter::successors(files.runner(real), next).take(MAX_INTERPRETERS).collect()
}

impl Runner {
    pub fn path(&self) -> &str {
        match self {
            Runner::Interpreter(line) => line.split_whitespace().next().unwrap_or_default(),
            Runner::Loader(path) => path,
        }
    }
}

/// The program of a script's process: right after the execve, and once `env` has started what it was told to.
/// `None` if it is no script.
pub(crate) fn programs_of_script(files: &dyn Files, real: &str) -> Option<(String, Option<String>)> {
    let last = runners(files, real).into_iter().rfind(|runner| matches!(runner, Runner::Interpreter(_)))?;
    let first = files.real_path(last.path(), true);
    let (Runner::Interpreter(line), true) = (&last, last.path().ends_with("/env")) else {
        return Some((first.clone(), Some(first)));
    };
    let name = line.split_whitespace().skip(1).find(|word| !word.starts_with('-') && !word.contains('='));
    let on_path = |name: &str| {
        let paths = PROGRAM_FOLDERS.iter().map(|folder| std::path::Path::new(folder).join(name));
        paths.map(|path| files.real_path(&path.to_string_lossy(), true)).find(|real| files.identity(real).is_some())
    };
    Some((first, name.and_then(on_path)))
}

/// Why a field's path is not the file that it seems to name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MisleadingPath {
    /// It was looked up by the process that loaded the rule.
    OwnProcess(String),
    /// With its interpreter.
    Script(String, String),
}

impl MisleadingPath {
    pub fn of(field: &Field, files: &dyn Files) -> Option<MisleadingPath> {
        let path = field.path()?;
        // Every process has the same files below these two.
        if in_own_process(path).is_some_and(|rest| !rest.starts_with("net/") && !rest.starts_with("root/")) {
            return Some(MisleadingPath::OwnProcess(path.to_owned()));
        }
        let Field::Exe { .. } = field else { return None };
        let (first, later) = programs_of_script(files, &files.real_path(path, false))?;
        Some(MisleadingPath::Script(path.to_owned(), later.unwrap_or(first)))
    }
}

impl fmt::Display for MisleadingPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MisleadingPath::OwnProcess(path) => {
                write!(f, "{path} was looked up once, by the process that loaded the rule, and is no other's")
            }
            MisleadingPath::Script(path, program) => {
                write!(f, "{path} is a script, and a script's `exe` is its interpreter, {program}")
            }
        }
    }
}
