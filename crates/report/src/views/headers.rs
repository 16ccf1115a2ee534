//! `headers`.

use systoll_headers::Headers;
use systoll_page::Cell::Text;
use systoll_page::{Card, Section, Tone};

pub fn view(headers: &Headers) -> Section {
    let (tone, word, can) =
        if headers.can_build { (Tone::Good, "ready", "can") } else { (Tone::Bad, "not ready", "cannot") };
    let headline = format!("A module {can} be built for Linux {}.", headers.release);
    let mut section = Section::new("Kernel headers", Some((tone, word)), &headline);
    let install = headers.package.as_ref().map(|package| package.install.clone()).unwrap_or_default();
    section.body.facts("", &[("Build tree", headers.tree.clone().unwrap_or_default()), ("To install", install)]);
    let cards = headers.findings.iter().map(|finding| {
        let (tone, tag) = if finding.is_fatal { (Tone::Bad, "error") } else { (Tone::Doubtful, "warning") };
        let lines = vec![(Text, finding.message.clone())];
        Card { tone, tag: tag.to_owned(), title: finding.code.to_string(), lines }
    });
    section.body.cards("", cards.collect());
    section
}
