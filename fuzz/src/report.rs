//! From saved results, and from a folder of hosts, to the page.

use systoll_fleet::{Fleet, Summary};
use systoll_page::{Page, Section};
use systoll_report::{Input, Sections};

use crate::archive::{self, Scratch};
use crate::assert_is_plain;

/// Each element is closed, which no text that had got through as markup would keep up, and each length is a number.
fn html_of(section: Section) -> String {
    let html = Page { sections: vec![section], ..Page::default() }.html();
    let body = html.split_once("<body>").unwrap().1.rsplit_once("</body>").unwrap().0;
    assert_is_plain(body);
    let mut open = Vec::new();
    for tag in body.split('<').skip(1).map(|piece| piece.split_once('>').expect("a tag ends").0) {
        assert!(!["=\"NaN", "=\"inf", "=\"-inf"].iter().any(|bad| tag.contains(bad)), "{tag}");
        match tag.strip_prefix('/') {
            Some(name) => assert_eq!(open.pop(), Some(name)),
            None => open.extend(tag.split(' ').next()),
        }
    }
    assert!(open.is_empty(), "{open:?}");
    html
}

pub fn result(input: &[u8]) {
    let mut sections = Sections::default();
    match Input::parse(&String::from_utf8_lossy(input), "-".as_ref()) {
        Ok(Input::Bench(run)) => _ = html_of(systoll_report::of_bench("input", &run)),
        Ok(other) => _ = sections.take_in((0, "input".to_owned()), other),
        Err(_) => {}
    }
    sections.drain().into_iter().for_each(|section| _ = html_of(section));
}

pub fn fleet(input: &[u8]) {
    // A fleet's reader follows links, as it should, and so would leave the scratch folder.
    let files = Vec::from_iter(archive::files(input).into_iter().filter(|file| !file.name.contains(" -> ")));
    let scratch = Scratch::of(&files);
    let limit = input.len().is_multiple_of(2).then_some(5.0);
    let Ok(summary) = Fleet::read(&scratch.root.0, None, &[]).and_then(|fleet| Summary::of(&fleet, limit)) else {
        return;
    };
    let measured = summary.hosts.iter().filter(|host| host.group.is_some()).count();
    assert_eq!(summary.groups.iter().map(|group| group.hosts).sum::<usize>(), measured);
    let saved = systoll_report::catalogue::section(serde_json::json!(systoll_store::Tagged::of(&summary)))
        .expect("what compare prints can be reported");
    assert_eq!(html_of(saved), html_of(systoll_report::of_fleet(&summary)));
}
