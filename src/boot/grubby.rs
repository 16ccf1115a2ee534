//! grubby's flags and output, for the scripts that use them.

use anyhow::{Context, ensure};
use systoll_boot::args::{Edit, joined};
use systoll_boot::editor::{Edited, Editor, Options};
use systoll_boot::listing::Selected;
use systoll_boot::plan::{Request, Scope};
use systoll_boot::setup::Entry;

use crate::output::{Output, paragraphs};

/// The flags of grubby that `boot` takes too.
#[derive(clap::Args)]
#[group(id = "grubby")]
#[command(next_help_heading = "As in grubby (KERNEL is a path, an index, TITLE=…, DEFAULT or ALL)")]
pub struct Flags {
    /// Show these entries.
    #[arg(long, value_name = "KERNEL", group = "question")]
    info: Option<String>,
    /// Show the default entry's kernel.
    #[arg(long, group = "question")]
    default_kernel: bool,
    /// Show its index.
    #[arg(long, group = "question")]
    default_index: bool,
    /// Show its title.
    #[arg(long, group = "question")]
    default_title: bool,
    /// Make this kernel the default.
    #[arg(long, value_name = "KERNEL", group = "question")]
    set_default: Option<String>,
    /// Make this entry the default.
    #[arg(long, value_name = "INDEX", group = "question")]
    set_default_index: Option<usize>,
    /// Edit the arguments of these entries.
    #[arg(long, value_name = "KERNEL", group = "question")]
    update_kernel: Option<String>,
    /// Arguments to add. Each replaces every value of its key, and goes last.
    #[arg(long, value_name = "ARGS", requires = "update_kernel")]
    args: Vec<String>,
    /// Arguments to remove.
    #[arg(long, value_name = "ARGS", requires = "update_kernel")]
    remove_args: Vec<String>,
    /// Leave alone the files that a kernel update reads.
    #[arg(long, requires = "update_kernel")]
    no_etc_grub_update: bool,
}

fn info(entry: &Entry) -> Vec<String> {
    let index = format!("index={}", entry.index);
    let Some(kernel) = &entry.kernel else { return vec![index, "non linux entry".to_owned()] };
    let mut args = entry.written_args.clone();
    let root = args.iter().position(|arg| arg.text.starts_with("root=")).map(|at| args.remove(at));
    let fields = [
        ("kernel", Some(kernel.clone())),
        ("args", Some(joined(&args))),
        ("root", root.and_then(|root| root.value().map(str::to_owned))),
        ("initrd", Some(entry.written_initrd.join(" "))),
        ("title", Some(entry.title.clone())),
        ("id", Some(entry.id.clone())),
    ];
    [index]
        .into_iter()
        .chain(fields.into_iter().filter_map(|(name, value)| Some(format!("{name}=\"{}\"", value?))))
        .collect()
}

/// grubby prints nothing on standard output for an edit.
fn tell(edited: &Edited, output: &Output) -> anyhow::Result<()> {
    output.note(&super::edit::text(edited));
    output.show(edited, |_| String::new())
}

impl Flags {
    fn asks(&self) -> bool {
        self.info.is_some() || self.default_kernel || self.default_index || self.default_title
    }

    pub fn is_used(&self) -> bool {
        self.asks() || self.set_default.is_some() || self.set_default_index.is_some() || self.update_kernel.is_some()
    }

    fn answer(&self, options: &Options, output: &Output) -> anyhow::Result<()> {
        let selected = Selected::read(options, self.info.as_deref().unwrap_or("DEFAULT"))?;
        let first = &selected.entries[0];
        let lines = match &first.kernel {
            _ if self.default_index => vec![first.index.to_string()],
            _ if self.default_title => vec![first.title.clone()],
            kernel if self.default_kernel => vec![kernel.clone().context("the default entry boots no Linux kernel")?],
            _ => selected.entries.iter().flat_map(info).collect(),
        };
        output.verbatim(true).show(&selected, |_| paragraphs(&lines))
    }

    pub fn run(&self, options: &Options, output: &Output) -> anyhow::Result<()> {
        if self.asks() {
            return self.answer(options, output);
        }
        let editor = Editor::open(options)?;
        let Some(kernel) = &self.update_kernel else {
            let word = self.set_default.clone().or(self.set_default_index.map(|index| index.to_string()));
            let entry = editor.setup().select_one(&word.unwrap_or_default())?;
            tell(&editor.make(&Request::Default(entry), output)?, output)?;
            let (file, index, kernel) = (&entry.file, entry.index, entry.kernel.as_deref().unwrap_or("none"));
            let told = format!("The default is {file} with index {index} and kernel {kernel}");
            output.note(&paragraphs(&Vec::from_iter((!options.dry_run).then_some(told))));
            return Ok(());
        };
        ensure!(!self.args.is_empty() || !self.remove_args.is_empty(), "--update-kernel needs --args or --remove-args");
        let edit = Edit::parse(&self.args, &self.remove_args, true)?;
        let scope = if kernel.eq_ignore_ascii_case("all") {
            Scope::All
        } else {
            Scope::Entries(editor.setup().select(kernel)?)
        };
        let request = Request::Args { edit: &edit, scope, is_temporary: self.no_etc_grub_update };
        tell(&editor.make(&request, output)?, output)
    }
}
