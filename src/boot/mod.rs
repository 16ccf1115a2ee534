//! `boot`.

pub mod edit;
mod grubby;
mod list;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use systoll_boot::args::Edit;
use systoll_boot::plan::{Request, Scope};
use systoll_boot::{Machine, Tree};
use systoll_linux::files::Root;

use crate::output::{Exit, Output};
use edit::Editor;

/// Show and change what this machine boots: its entries, the default, the next boot and kernel arguments.
#[derive(clap::Args)]
#[command(after_help = "ENTRY is an index, an id, a title, a kernel's path or release, or `default`.")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    flags: Flags,
    /// Exit 1 if the next boot will differ from the running one in its kernel or its arguments.
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    grubby: grubby::Flags,
}

#[derive(clap::Args)]
pub struct Flags {
    /// Take /boot, /etc and /proc from this folder, and keep the backups in it.
    #[arg(long, value_name = "DIR", default_value = "/", global = true)]
    pub root: PathBuf,
    /// The grub.cfg or loader.conf [default: the one in use]
    #[arg(short, long, alias = "config-file", value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Show an edit's diff, and change nothing.
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// Make an edit that may not boot, such as one that takes root= away.
    #[arg(long, global = true)]
    pub force: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the entries, the default, the next boot, and how the running kernel differs. This is the default.
    List,
    /// Boot this entry from now on.
    SetDefault {
        /// An index, an id, a title, or a kernel's path or release.
        entry: String,
    },
    /// Boot this entry the next time only. It does not reboot.
    Once {
        /// An index, an id, a title, or a kernel's path or release.
        #[arg(required_unless_present = "clear")]
        entry: Option<String>,
        /// Take such a choice back.
        #[arg(long, conflicts_with = "entry")]
        clear: bool,
    },
    /// Add or remove kernel arguments, for today's entries and for the kernels that will follow them.
    Args {
        /// Arguments to add. Each replaces the value that its key has.
        #[arg(long, value_name = "ARGS", required_unless_present = "remove")]
        add: Vec<String>,
        /// Arguments to remove. A key alone stands for every value of it.
        #[arg(long, value_name = "ARGS")]
        remove: Vec<String>,
        /// The entry to edit, or a kernel for all of its entries.
        #[arg(long, value_name = "ENTRY", default_value = "default")]
        entry: String,
        /// Edit every entry of this system.
        #[arg(long, conflicts_with = "entry")]
        all: bool,
        /// Edit only today's entries, and leave alone the files that a kernel update reads.
        #[arg(long)]
        temporary: bool,
    },
    /// Take the last edit back. Repeat it for earlier ones.
    Undo {
        /// Leave the files that have changed since, and restore the others.
        #[arg(long)]
        partial: bool,
    },
}

impl Flags {
    pub fn read(&self, root: &Root) -> anyhow::Result<Machine> {
        // As the user's shell names it, if that is inside the root; else as the target does.
        let inside = |path: &PathBuf| {
            let found = std::path::absolute(path)
                .ok()
                .and_then(|path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
            let within = found.as_deref().and_then(|found| found.strip_prefix(&root.0).ok());
            let path = within.unwrap_or(path).to_str().context("--config: its name is not UTF-8")?;
            anyhow::Ok(format!("/{}", path.trim_start_matches('/')))
        };
        Machine::read(Tree::new(root.clone()), self.config.as_ref().map(inside).transpose()?.as_deref())
    }
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let edits = !matches!(args.action, None | Some(Action::List));
    ensure!(!args.grubby.is_used() || args.action.is_none(), "give either one of grubby's flags or a command");
    ensure!(!args.check || !(edits || args.grubby.is_used()), "--check goes with the listing");
    if args.grubby.is_used() {
        return args.grubby.run(&args.flags, output).map(|()| Exit::Fine);
    }
    let edited = match &args.action {
        None | Some(Action::List) => return list::run(&args.flags, args.check, output),
        Some(Action::Undo { partial }) => return edit::undo(&args.flags, *partial, output).map(|()| Exit::Fine),
        Some(Action::SetDefault { entry }) => {
            let editor = Editor::open(&args.flags)?;
            editor.make(&Request::Default(editor.setup().select_one(entry)?), output)?
        }
        Some(Action::Once { entry, .. }) => {
            let editor = Editor::open(&args.flags)?;
            let entry = entry.as_ref().map(|entry| editor.setup().select_one(entry)).transpose()?;
            editor.make(&Request::Once(entry), output)?
        }
        Some(Action::Args { add, remove, entry, all, temporary }) => {
            let (edit, editor) = (Edit::parse(add, remove, false)?, Editor::open(&args.flags)?);
            let scope = match entry.to_lowercase().as_str() {
                word if *all || word == "all" => Scope::All,
                "default" => Scope::Default,
                _ => Scope::Entries(editor.setup().select(entry)?),
            };
            editor.make(&Request::Args { edit: &edit, scope, is_temporary: *temporary }, output)?
        }
    };
    output.result(|| edited.json(), || edited.text())?;
    Ok(Exit::Fine)
}
