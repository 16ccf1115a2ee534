//! From saved results, and from a folder of hosts, to the page.

use systoll_fleet::{Fleet, Summary};
use systoll_page::{Page, Section};
use systoll_report::Input;

use crate::archive::{self, Scratch};
use crate::assert_is_plain;

/// Each element is closed, which no text that had got through as markup would keep up, and each length is a number.
fn html_of(section: Section) -> String {
    let html = Page { title: String::new(), byline: String::new(), sections: vec![section] }.html();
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
    let section = match Input::parse(&String::from_utf8_lossy(input)) {
        Ok(Input::Bench(run)) => Ok(systoll_report::of_bench("input", &run)),
        Ok(Input::Why(why)) => Ok(systoll_report::of_why(&why)),
        Ok(Input::Memory(memory)) => systoll_report::of_memory(&memory),
        Ok(Input::Bundle(bundle)) => Ok(systoll_report::of_bundle(&bundle)),
        Ok(Input::Json(json)) => systoll_report::of_json(&json),
        Ok(Input::Folded(lines)) => Ok(systoll_report::of_folded(&lines)),
        // These are shown through the JSON of `compare` and of `dive show`, or not from their text alone.
        Ok(Input::Campaign(_) | Input::Trace(_) | Input::Manifest | Input::Unknown) | Err(_) => return,
    };
    section.into_iter().for_each(|section| _ = html_of(section));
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
    let saved = systoll_report::of_json(&summary.to_json()).expect("what compare prints can be reported");
    assert_eq!(html_of(saved), html_of(systoll_report::of_fleet(&summary)));
}
