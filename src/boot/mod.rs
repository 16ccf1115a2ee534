//! `boot`.

pub mod edit;
mod grubby;
mod list;

use std::path::PathBuf;

use anyhow::ensure;
use systoll_boot::args::Edit;
use systoll_boot::editor::{Editor, Options, undo};
use systoll_boot::listing::Listing;
use systoll_boot::plan::{Request, Scope};

use crate::output::{Exit, Output};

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
struct Flags {
    /// Take /boot, /etc and /proc from this folder, and keep the backups in it.
    #[arg(long, value_name = "DIR", default_value = "/", global = true)]
    root: PathBuf,
    /// The grub.cfg or loader.conf [default: the one in use]
    #[arg(short, long, alias = "config-file", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// Show an edit's diff, and change nothing.
    #[arg(long, global = true)]
    dry_run: bool,
    /// Make an edit that may not boot, such as one that takes root= away.
    #[arg(long, global = true)]
    force: bool,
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

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let edits = !matches!(args.action, None | Some(Action::List));
    ensure!(!args.grubby.is_used() || args.action.is_none(), "give either one of grubby's flags or a command");
    ensure!(!args.check || !(edits || args.grubby.is_used()), "--check goes with the listing");
    let Flags { root, config, dry_run, force } = &args.flags;
    let options = Options { root: root.clone(), config: config.clone(), dry_run: *dry_run, force: *force };
    if args.grubby.is_used() {
        return args.grubby.run(&options, output).map(|()| Exit::Fine);
    }
    let edited = match &args.action {
        None | Some(Action::List) => {
            let listing = Listing::read(&options)?;
            output.show(&listing, list::text)?;
            return Ok(match listing.next_boot_differs() {
                Some(true) if args.check => Exit::Different,
                None if args.check => Exit::Undecided,
                _ => Exit::Fine,
            });
        }
        Some(Action::Undo { partial }) => {
            return output.show(&undo(&options, *partial, output)?, edit::undone_text).map(|()| Exit::Fine);
        }
        Some(Action::SetDefault { entry }) => {
            let editor = Editor::open(&options)?;
            editor.make(&Request::Default(editor.setup().select_one(entry)?), output)?
        }
        Some(Action::Once { entry, .. }) => {
            let editor = Editor::open(&options)?;
            let entry = entry.as_ref().map(|entry| editor.setup().select_one(entry)).transpose()?;
            editor.make(&Request::Once(entry), output)?
        }
        Some(Action::Args { add, remove, entry, all, temporary }) => {
            let (edit, editor) = (Edit::parse(add, remove, false)?, Editor::open(&options)?);
            let scope = match entry.to_lowercase().as_str() {
                word if *all || word == "all" => Scope::All,
                "default" => Scope::Default,
                _ => Scope::Entries(editor.setup().select(entry)?),
            };
            editor.make(&Request::Args { edit: &edit, scope, is_temporary: *temporary }, output)?
        }
    };
    output.show(&edited, edit::text)?;
    Ok(Exit::Fine)
}
