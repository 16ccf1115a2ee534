//! `manual`: the manual pages and the completions, from the definition that also gives the help.

use std::path::PathBuf;

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use systoll_report::written::ManualWritten;
use systoll_text::{counted, printable};

use crate::examples::HEADING;
use crate::output::{Exit, Output};

/// Where each shell looks, below a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/systoll"),
    (Shell::Zsh, "zsh/site-functions/_systoll"),
    (Shell::Fish, "fish/vendor_completions.d/systoll.fish"),
];

/// Write the manual pages, and the completions for bash, zsh and fish. The packages have them already.
#[derive(clap::Args)]
pub struct Args {
    /// The `share` folder to write below.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: &Args, definition: Command, output: &Output) -> anyhow::Result<Exit> {
    let mut top = definition.disable_help_subcommand(true);
    top.build();
    let mut files = Vec::new();
    add_pages(&top, &[], &mut files)?;
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut top, "systoll", &mut script);
        files.push((name.to_owned(), script));
    }
    for (name, contents) in &files {
        let path = folder.join(name);
        systoll_linux::resolve::make_folders(path.parent().unwrap_or(folder), 0o777)
            .and_then(|_| systoll_linux::files::publish(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let files = files.into_iter().map(|file| file.0).collect();
    output.show(&ManualWritten { folder: folder.to_string_lossy().into_owned(), files }, |written| {
        let (pages, place) = (counted(written.files.len() - COMPLETIONS.len(), "page"), printable(&written.folder));
        format!("Wrote {pages} and the completions for bash, zsh and fish in {place}.\n")
    })?;
    Ok(Exit::Fine)
}

fn page_name(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

fn add_pages(command: &Command, parents: &[&str], files: &mut Vec<(String, Vec<u8>)>) -> anyhow::Result<()> {
    files.push((format!("man/man1/{}.1", page_name(command)), page(command, parents)?));
    let parents = [parents, &[page_name(command)]].concat();
    command.get_subcommands().try_for_each(|below| add_pages(below, &parents, files))
}

fn page(command: &Command, parents: &[&str]) -> anyhow::Result<Vec<u8>> {
    // clap_mangen would run the examples together into one paragraph, so the end of the help is set here.
    let end = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (notes, examples) = end.split_once(HEADING).unwrap_or((&end, ""));
    let mut page = Vec::new();
    Man::new(command.clone().after_help(None::<&str>))
        .title(page_name(command).to_uppercase())
        // An empty date would shift the fields after it.
        .date("\"\"")
        .source(concat!("systoll ", env!("CARGO_PKG_VERSION")))
        .manual("systoll manual")
        .render(&mut page)?;

    let mut roff = Roff::new();
    for (index, note) in notes.lines().filter(|note| !note.is_empty()).enumerate() {
        if index == 0 { roff.control("SH", ["NOTES"]) } else { roff.control("PP", []) }.text([roman(note)]);
    }
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for example in examples.trim().lines() {
        roff.text([roman(example.trim())]);
    }
    roff.control("fi", []).control("SH", ["SEE ALSO"]);
    for parent in parents {
        roff.text([bold(*parent), roman("(1),")]);
    }
    roff.text([bold("auditctl"), roman("(8), and the pages in /usr/share/doc/systoll")]).to_writer(&mut page)?;
    Ok(in_ascii(&String::from_utf8(page)?).into_bytes())
}

/// groff takes its input for Latin-1 unless told otherwise.
fn in_ascii(roff: &str) -> String {
    roff.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("\\[u{:04X}]", c as u32) }).collect()
}
