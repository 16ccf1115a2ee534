//! `headers`.

use std::path::PathBuf;

use systoll_headers::{Finding, Headers, Mode};
use systoll_linux::files::Root;

use crate::output::{Exit, Output, paragraphs};

/// Tell whether a module can be built for a kernel, and what to install if not.
#[derive(clap::Args)]
pub struct Args {
    /// As `uname -r` gives it [default: the running kernel]
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,
    /// Make the links that are missing: version.h in its old place, and build.
    #[arg(long)]
    fix: bool,
    /// Show the links, and make none.
    #[arg(long, requires = "fix")]
    dry_run: bool,
    /// Look in this folder, such as a mounted image.
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

fn text(headers: &Headers) -> String {
    let (made, links) =
        if headers.mode == Mode::DryRun { ("Would link", &headers.fixes) } else { ("Linked", &headers.fixed) };
    let mut lines: Vec<String> = links.iter().map(|link| format!("{made} {} to {}", link.path, link.target)).collect();
    lines.extend((headers.mode != Mode::Check && links.is_empty()).then(|| "There is no link to make.".to_owned()));
    lines.push(format!(
        "A module {} be built for {}.",
        if headers.can_build { "can" } else { "cannot" },
        headers.release
    ));
    let facts = [("tree", &headers.tree), ("source", &headers.source_tree), ("version.h", &headers.version_h)];
    lines.extend(facts.iter().filter_map(|(name, path)| Some(format!("  {name:10} {}", path.as_ref()?))));
    lines.extend(headers.package.iter().map(|package| format!("  {:10} {}", "package", package.name)));
    for finding in &headers.findings {
        lines.push(format!("{}: {}", if finding.is_fatal { "problem" } else { "note" }, finding.message));
    }
    if headers.findings.iter().any(Finding::needs_package) {
        lines.push(match headers.install() {
            Some(install) if headers.tree.is_some() => format!("Install, or install again: {install}"),
            Some(install) => format!("Run: {install}"),
            None => {
                "Its package is not known. For a kernel of your own, link build to the tree that built it.".to_owned()
            }
        });
    } else if headers.fixes.iter().any(|link| link.path.ends_with("/build")) {
        lines.push("--fix makes the link.".to_owned());
    }
    paragraphs(&lines)
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let fixing = if args.dry_run { Mode::DryRun } else { Mode::Fix };
    let mode = if args.fix { fixing } else { Mode::Check };
    let headers = systoll_headers::check(&Root::named(&args.root)?, args.kernel.as_deref(), mode)?;
    output.show(&headers, text)?;
    Ok(if headers.can_build { Exit::Fine } else { Exit::Different })
}
