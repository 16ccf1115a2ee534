//! Which hosts are the canaries.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::host::Host;

pub const FILE: &str = "canaries.txt";
/// A file that is no longer than this may be a template's output for no canaries.
const LONGEST_BLANK: u64 = 16;

pub fn text_of(file: &Path) -> anyhow::Result<String> {
    let found = file.metadata().context("cannot read it")?;
    ensure!(found.is_file(), "it is not a regular file");
    let is_blank = found.len() <= LONGEST_BLANK && std::fs::read(file).is_ok_and(|bytes| bytes.trim_ascii().is_empty());
    if is_blank { Ok(String::new()) } else { systoll_store::read_text(file) }
}

/// By a name a line. Returns the names that no host has.
pub fn mark_listed(hosts: &mut [Host], text: &str) -> Vec<String> {
    let names = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim());
    let mut names: BTreeSet<&str> = names.filter(|name| !name.is_empty()).collect();
    hosts.iter_mut().for_each(|host| host.is_canary = names.remove(host.name.as_str()));
    names.into_iter().map(str::to_owned).collect()
}

pub fn mark_matching(hosts: &mut [Host], patterns: &[String]) -> anyhow::Result<()> {
    for text in patterns.iter().map(|text| text.trim()) {
        let pattern = glob::Pattern::new(text).with_context(|| format!("--canaries `{text}` is not a pattern"))?;
        let matching = hosts.iter_mut().filter(|host| pattern.matches(&host.name));
        let marked = matching.map(|host| host.is_canary = true).count();
        let example = hosts.first().map_or("", |host| &host.name);
        ensure!(marked > 0, "--canaries `{text}` matches no host; they have names such as {example}");
    }
    Ok(())
}
