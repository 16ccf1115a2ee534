//! The README and the manual: their examples are the binary's own output, and their links lead somewhere.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{SYSTOLL, Scratch, run};
use regex_lite::{Captures, Regex};
use snapbox::assert::DEFAULT_ACTION_ENV;
use snapbox::{Assert, Data};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// The README comes first.
fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(format!("{PROJECT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = [Path::new(PROJECT).join("README.md")].into_iter().chain(manual);
    let pages = paths.filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

#[test]
fn each_console_block_is_what_its_command_prints() {
    let (block, mut count) = (Regex::new(r"(?s)```console\n\$ ([^\n]*)\n.*?```").unwrap(), 0);
    for (path, page) in pages() {
        let scratch = Scratch::new();
        symlink(format!("{PROJECT}/examples"), scratch.path("examples")).unwrap();
        let fresh = block.replace_all(&page, |found: &Captures<'_>| {
            let mut shell = Command::new("sh");
            shell.current_dir(scratch.path("")).env("COLUMNS", "80").env("TZ", "UTC");
            let script = format!("systoll() {{ '{SYSTOLL}' \"$@\"; }}\n{}", &found[1]);
            let ended = run(shell.args(["-c", &script]), b"").exits(0);
            count += 1;
            format!("```console\n$ {}\n{}{}```", &found[1], ended.stdout, ended.stderr)
        });
        let assert = Assert::new().action_env(DEFAULT_ACTION_ENV).normalize_paths(false);
        assert.eq(&*fresh, Data::read_from(&path, None).raw());
    }
    assert!(count >= 5);
}

fn anchors(page: &str) -> Vec<String> {
    let anchor = |title: &str| title.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "");
    let titles = Vec::from_iter(prose(page).lines().filter(|line| line.starts_with('#')).map(anchor));
    titles.iter().map(|title| title.trim().replace(' ', "-")).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let link = Regex::new(r##"(?:\]\(|src=")([^)"\x23]*)(?:#([^)]*))?[)"]"##).unwrap();
    let changelog = Path::new(PROJECT).join("CHANGELOG.md");
    let (pages, mut count) = (pages(), 0);
    for (path, page) in pages.iter().chain([&(changelog.clone(), fs::read_to_string(changelog).unwrap())]) {
        for found in link.captures_iter(&prose(page)).filter(|found| !found[1].starts_with("https:")) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|own| own == anchor);
            assert!(target.exists() && found.get(2).is_none_or(|it| has(it.as_str())), "{path:?}: {}", &found[0]);
            count += 1;
        }
    }
    assert!(count > pages.len());
    for (path, _) in &pages[1..] {
        assert!(pages[0].1.contains(&format!("(docs/{})", path.file_name().unwrap().display())), "{path:?}");
    }
}

#[test]
fn the_manual_is_short_and_a_figure_stands_once() {
    let pages = pages();
    let words: usize = pages.iter().map(|page| page.1.split_whitespace().count()).sum();
    assert!(pages.len() <= 16 && words <= 20_000, "{} pages, {words} words", pages.len());

    // A round or short number may well be a limit or a version too.
    let figure = Regex::new(r"\b\d{1,3}(,\d{3})+\b|\b\d+\.\d+%").unwrap();
    let mut places = BTreeMap::<String, Vec<&Path>>::new();
    for (path, page) in &pages[1..] {
        let text = prose(page);
        for found in figure.find_iter(&text).filter(|found| !found.as_str().ends_with("00")) {
            places.entry(found.as_str().to_owned()).or_default().push(path);
        }
    }
    assert!(places.len() > 20);
    for (figure, paths) in &places {
        assert!(paths.iter().all(|path| *path == paths[0]), "{figure} is in {paths:?}");
    }
    let (readme, figures) = (prose(&pages[0].1), include_str!("../docs/figures.md"));
    figure.find_iter(&readme).for_each(|found| assert!(figures.contains(found.as_str()), "{}", found.as_str()));
}
