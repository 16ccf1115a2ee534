//! `headers`.

use std::path::PathBuf;

use serde_json::json;
use systoll_headers::{Headers, Link};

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

fn text(headers: &Headers, args: &Args, links: &[Link]) -> String {
    let made = if args.dry_run { "Would link" } else { "Linked" };
    let mut lines: Vec<String> = links.iter().map(|link| format!("{made} {} to {}", link.path, link.target)).collect();
    lines.extend((args.fix && links.is_empty()).then(|| "There is no link to make.".to_owned()));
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
    if headers.findings.iter().any(|finding| finding.needs_package) {
        lines.push(match &headers.package {
            Some(package) if headers.tree.is_some() => format!("Install, or install again: {}", package.install),
            Some(package) => format!("Run: {}", package.install),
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
    let root = crate::mem::root(&args.root)?;
    let mut headers = systoll_headers::check(&root, args.kernel.as_deref())?;
    let links = if args.fix { headers.fixes.clone() } else { Vec::new() };
    if !args.dry_run && !links.is_empty() {
        links.iter().try_for_each(|link| link.make(&root))?;
        headers = systoll_headers::check(&root, Some(&headers.release))?;
    }
    let json = || {
        let mut json = json!(headers);
        json["fixed"] = json!(if args.dry_run { &[][..] } else { &links });
        json
    };
    output.result(json, || text(&headers, args, &links))?;
    Ok(if headers.can_build { Exit::Fine } else { Exit::Different })
}
