//! `audit show`.

use systoll_text::counted;

use crate::output::{Exit, Output};

/// Print the loaded rules and settings as a rule file. Unlike `auditctl -l`, it hides nothing.
#[derive(clap::Args)]
#[command(after_help = "It only reads, and needs root. Exits 3 if a rule had to be left out.")]
pub struct Args {}

pub fn run(_: &Args, output: &Output) -> anyhow::Result<Exit> {
    let listing = systoll_audit::show::run()?;
    if listing.left_out > 0 {
        let rules = counted(listing.left_out, "rule");
        output.warn(&format!("{rules} cannot be written as text; a comment marks the place"));
    }
    if output.json { output.show(&listing, |_| String::new()) } else { output.print_data(&listing.rules_text) }?;
    Ok(if listing.left_out > 0 { Exit::Undecided } else { Exit::Fine })
}
