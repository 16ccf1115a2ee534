//! `mem`, and `compare` on its results.

use systoll_memory::changes::{Category, Change, Comparison};
use systoll_memory::report::Memory;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Chart, Scale, Section, Series, Tone};
use systoll_text::units::size;

use super::{before_and_after, ranking};
use crate::words::{bytes, many, signed, whole};

const ROWS_SHOWN: usize = 12;

fn bars<'a>(sizes: impl Iterator<Item = (&'a String, u64)>) -> Chart {
    let bar = |(name, bytes): (&String, u64)| Bar::new(name, Series::Main, bytes as f64, size(bytes));
    ranking(sizes.filter(|(_, bytes)| *bytes > 0).take(ROWS_SHOWN).map(bar).collect())
}

pub fn view(memory: &Memory) -> Section {
    let Memory { subject, total, .. } = memory;
    let (pss, summed) = (size(total.usage.pss_bytes), size(total.summed_rss_bytes));
    let processes = many(total.processes as f64, "process");
    let headline = format!(
        "{pss} in {processes} ({subject}), with shared pages counted once. Adding up their RSS gives {summed}."
    );
    let mut section = Section::new("Memory", None, &headline);
    let body = &mut section.body;
    body.tile("PSS", &pss, Basis::Counted);
    body.tile("Page tables", &size(total.usage.page_tables_bytes), Basis::Counted);
    body.tile("Huge pages", &size(total.usage.huge_bytes), Basis::Counted);
    body.tile("Swap", &size(total.usage.swap_bytes), Basis::Counted);
    if let Some(advice) = &memory.advice {
        body.tile("Huge pages would save", &size(advice.modelled_saving_bytes), Basis::Modelled);
    }
    let caption = format!("The largest, of {}.", many(memory.groups.len() as f64, "group"));
    let groups = bars(memory.groups.iter().map(|group| (&group.name, group.usage.pss_bytes)));
    body.figure(&format!("PSS by {}", memory.by), Basis::Counted, &caption, groups);
    let segments = memory.segments.iter().map(|one| {
        let resident = if one.resident_is_exact { "" } else { "at least " }.to_owned() + &size(one.resident_bytes);
        let [owner, page] = [one.owner.clone(), one.page_bytes.map(size)].map(Option::unwrap_or_default);
        vec![one.name.clone(), one.kind.to_string(), owner, size(one.size_bytes), resident, page]
    });
    let columns =
        [(Code, "Segment"), (Text, "Kind"), (Text, "Owner"), (Number, "Size"), (Number, "Resident"), (Number, "Page")];
    body.table("Shared segments", Some(Basis::Counted), &columns, segments.collect());
    let pools = memory.pools.iter().filter(|pool| pool.total_pages > 0).map(|pool| {
        let counts = [pool.total_pages, pool.used_pages, pool.reserved_pages, pool.wasted_pages];
        [size(pool.page_bytes)].into_iter().chain(counts.map(|count| whole(count as f64))).collect()
    });
    let columns = [(Text, "Page"), (Number, "Pages"), (Number, "Used"), (Number, "Reserved"), (Number, "Wasted")];
    body.table("Pools of huge pages", Some(Basis::Counted), &columns, pools.collect());
    if let Some(machine) = &memory.machine {
        let caption =
            format!("Of {}; {} is not explained.", size(machine.total_bytes), size(machine.unexplained_bytes));
        let parts = bars(machine.parts.iter().map(|part| (&part.name, part.size_bytes)));
        body.figure("The whole machine", Basis::Counted, &caption, parts);
    }
    body.list("Notes", Text, memory.notes.clone());
    section
}

pub fn change(found: &Comparison) -> Section {
    let headline = found.changes.first().map(|first| {
        format!("{}: {} before, and {} after.", first.name, size(first.before_bytes), size(first.after_bytes))
    });
    let mut section = Section::new("Memory, before and after", None, &headline.unwrap_or_default());
    section.verdict = found.fail_above.as_ref().map(|limit| {
        let (tone, word) = if limit.exceeded { (Tone::Bad, "grew by over") } else { (Tone::Good, "within") };
        (tone, format!("{word} {}%", limit.limit_percent))
    });
    let growth = |one: &Change| signed(one.change_bytes as f64, bytes);
    let (totals, others): (Vec<_>, Vec<_>) = found.changes.iter().partition(|one| one.section == Category::Total);
    let groups = totals.into_iter().filter(|one| one.before_bytes > 0 || one.after_bytes > 0).map(|one| {
        let bars = before_and_after([one.before_bytes as f64, one.after_bytes as f64], bytes);
        BarGroup { remarks: vec![(Tone::Plain, growth(one))], ..BarGroup::new(&one.name, bars) }
    });
    section.body.figure("All chosen processes", Basis::Counted, "", Chart::Bars(Scale::Shared, groups.collect()));
    let rows = others.into_iter().filter(|one| one.change_bytes != 0).map(|one| {
        vec![one.section.to_string(), one.name.clone(), size(one.before_bytes), size(one.after_bytes), growth(one)]
    });
    let columns = [(Text, "Among"), (Text, "Name"), (Number, "Before"), (Number, "After"), (Number, "Change")];
    section.body.table("What changed", Some(Basis::Counted), &columns, rows.collect());
    section.body.list("Notes", Text, found.notes.clone());
    section
}
