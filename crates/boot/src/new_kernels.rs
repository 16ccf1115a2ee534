//! Where the kernels that are installed later get their arguments.

use std::rc::Rc;

use crate::args::{self, Arg, Difference, without_loader_args};
use crate::setup::{CmdlineSource, Entry, Loader, Setup, Unapplied};
use crate::syntax::line::{Dialect, Line, MappedText, UNKNOWN};
use crate::syntax::shell::Shell;
use crate::syntax::start_of;
use crate::tree::Tree;

pub const DEFAULTS: &str = "/etc/default/grub";
const MORE_DEFAULTS: &str = "/etc/default/grub.d";
/// The second is left out of entries for recovery.
pub const VARIABLES: [&str; 2] = ["GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT"];
pub const KERNEL_INSTALL: &str = "/etc/kernel/cmdline";
pub const KERNEL_INSTALL_FALLBACK: &str = "/usr/lib/kernel/cmdline";

/// What grub-mkconfig would start from. None if it does not make this configuration, or has no settings.
pub fn defaults(tree: &Tree, setup: &Setup) -> anyhow::Result<Option<Shell>> {
    if setup.loader != Loader::Grub || setup.is_detached || !setup.grub.is_generated() {
        return Ok(None);
    }
    read_defaults(tree)
}

fn read_defaults(tree: &Tree) -> anyhow::Result<Option<Shell>> {
    // Reading the folder is a patch that not every distribution has.
    let program =
        ["/usr/sbin/grub2-mkconfig", "/usr/sbin/grub-mkconfig"].into_iter().find_map(|path| tree.try_read(path));
    let reads_folder = program.is_none_or(|text| text.contains("default/grub.d"));
    let more = tree.list(MORE_DEFAULTS)?.into_iter().filter(|name| reads_folder && name.ends_with(".cfg"));
    let mut shell = None::<Shell>;
    for path in [DEFAULTS.to_owned()].into_iter().chain(more.map(|name| format!("{MORE_DEFAULTS}/{name}"))) {
        if let Some(text) = tree.read_small(&path)? {
            shell.get_or_insert_default().read_file(&path.into(), &text)?;
        }
    }
    Ok(shell)
}

/// The value is pasted into GRUB's script, where variables such as `$tuned_params` get their meaning.
pub fn line_of(shell: &Shell, name: &str, dialect: Dialect) -> Option<Line> {
    shell.get(name).map(|variable| Line::new(variable.value.clone(), dialect, &|_| None))
}

/// Its lines, but for comments, as one.
pub fn kernel_install_line(path: &str, text: &str, dialect: Dialect) -> Line {
    let (path, mut at, mut lines) = (Rc::from(path), start_of(text), Vec::new());
    for line in text[at..].split_inclusive('\n') {
        let is_read = !line.trim().is_empty() && !line.trim_start().starts_with('#');
        lines.extend(is_read.then(|| MappedText::of(&path, text, at..at + line.trim_end().len())));
        at += line.len();
    }
    let nothing = || MappedText::of(&path, text, text.len()..text.len());
    Line::new(lines.into_iter().reduce(MappedText::join).unwrap_or_else(nothing), dialect, &|_| None)
}

pub fn uses_kernelopts(setup: &Setup) -> bool {
    setup.entries.iter().flat_map(|entry| &entry.lines).any(|line| line.text().contains("$kernelopts"))
}

fn from_defaults(shell: &Shell, dialect: Dialect) -> CmdlineSource {
    let place = |name: &&str| shell.get(name).map(|variable| format!("{name} ({}:{})", variable.file, variable.line));
    let places: Vec<String> = VARIABLES.iter().filter_map(place).collect();
    CmdlineSource {
        source: if places.is_empty() { DEFAULTS.to_owned() } else { places.join(" and ") },
        args: VARIABLES.iter().filter_map(|name| line_of(shell, name, dialect)).flat_map(|line| line.args()).collect(),
        doubt: VARIABLES.iter().find_map(|name| shell.doubt_about(name)).cloned(),
        from_default: None,
        is_partial: true,
    }
}

pub fn read(tree: &Tree, setup: &Setup) -> Vec<CmdlineSource> {
    let dialect = setup.dialect();
    let whole =
        |source: String, args| CmdlineSource { source, args, doubt: None, from_default: None, is_partial: false };
    let unread = |path: &str, error: anyhow::Error| CmdlineSource {
        doubt: Some(error.to_string()),
        ..whole(path.to_owned(), Vec::new())
    };
    let mut found = Vec::new();
    let kernelopts = setup.grub.env.as_ref().and_then(|env| env.get("kernelopts")).filter(|_| uses_kernelopts(setup));
    if let Some(text) = &kernelopts {
        let args = kernel_install_line("", text, dialect).args();
        found.push(whole(format!("kernelopts ({})", setup.grub.env_path), args));
    }
    if dialect != Dialect::Grub {
        let from_file = |path: &str| match tree.read_small(path) {
            Ok(text) => Some(whole(path.to_owned(), kernel_install_line(path, &text?, dialect).args())),
            Err(error) => Some(unread(path, error)),
        };
        let running = || {
            let args = without_loader_args(args::split(&tree.try_read("/proc/cmdline")?));
            Some(whole(format!("the running kernel, as there is no {KERNEL_INSTALL}"), args))
        };
        let otherwise = || from_file(KERNEL_INSTALL_FALLBACK).or_else(running).filter(|_| !uses_kernelopts(setup));
        found.extend(from_file(KERNEL_INSTALL).or_else(otherwise));
    }
    found.extend(match defaults(tree, setup) {
        Ok(shell) => shell.map(|shell| from_defaults(&shell, dialect)),
        Err(error) => Some(unread(DEFAULTS, error)),
    });
    let default = setup.default_entry().ok().filter(|entry| entry.kernel.is_some());
    found.iter_mut().for_each(|source| source.from_default = default.map(|entry| difference(entry, source)));
    found
}

/// Someone has edited a setting, and nothing has carried that into the entries. Under some loaders nothing will.
pub fn unapplied(tree: &Tree, setup: &Setup) -> Vec<Unapplied> {
    let dialect = setup.dialect();
    let shell = read_defaults(tree).ok().flatten().unwrap_or_default();
    let of_variable = |name: &&str| {
        let variable = shell.get(name)?;
        Some((format!("{}:{}", variable.file, variable.line), line_of(&shell, name, dialect)?))
    };
    let of_file = tree.read_small(KERNEL_INSTALL).ok().flatten();
    let of_file = of_file.map(|text| (KERNEL_INSTALL.to_owned(), kernel_install_line(KERNEL_INSTALL, &text, dialect)));
    let own = || setup.entries.iter().filter(|entry| !entry.foreign).flat_map(|entry| &entry.args);
    let is_missing = |arg: &Arg| !arg.is_open && !arg.text.contains(UNKNOWN) && !own().any(|other| other.is_same(arg));
    let missing = |(source, line): (String, Line)| {
        let args = Vec::from_iter(without_loader_args(line.args()).into_iter().filter(is_missing));
        (!args.is_empty()).then_some(Unapplied { source, args })
    };
    VARIABLES.iter().filter_map(of_variable).chain(of_file).filter_map(missing).collect()
}

/// What a kernel that is installed later would have that this entry has not, and the other way round.
fn difference(entry: &Entry, source: &CmdlineSource) -> Difference {
    let is_generated = |arg: &Arg| {
        let is_usual =
            ["root", "ro", "rootflags", "vt.handoff"].contains(&arg.key().as_str()) || arg.text == "placeholder";
        source.is_partial && is_usual
    };
    let own = |args: &[Arg]| Vec::from_iter(args.iter().filter(|arg| !is_generated(arg)).cloned());
    let written: Vec<Arg> = entry.written_args.iter().filter(|arg| !arg.text.starts_with('$')).cloned().collect();
    Difference::between(&without_loader_args(own(&written)), &own(&source.args))
}
