//! `why`, and the comparison of two of its results.

use systoll_observe::why::{Comparison, Gain, Per, Subsystem, Why};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Chart, Scale, Section, Series, Tone};
use systoll_text::units::{percent, time};

use super::{before_and_after, fingerprint, ranking};
use crate::task_tables;
use crate::words::{many, ns, signed};

const ROWS_SHOWN: usize = 12;

/// How its amounts are shown, and what they are of.
fn unit(per: Per) -> (fn(f64) -> String, &'static str) {
    if per == Per::Call { (ns, "a call") } else { (time, "a second") }
}

pub fn view(why: &Why) -> Section {
    let ((show, each), basis) = (unit(why.per), if why.per == Per::Call { Basis::Timed } else { Basis::Sampled });
    let audit = why.parts.iter().filter(|part| !part.name.is_wait() && part.name.toll() == Some(Subsystem::Audit));
    let (running_ns, audit_ns) = (why.running_ns(), audit.map(|part| part.ns).sum::<f64>());
    let audit = (audit_ns > 0.0).then(|| format!(" Audit has {} of the samples.", percent(audit_ns / running_ns)));
    let headline =
        format!("{}: {} {each} ({}).{}", why.subject, show(running_ns), basis.words(), audit.unwrap_or_default());
    let mut section = Section::new("Where the time goes", None, &headline);
    let body = &mut section.body;
    let bars = |are_waits: bool, whole_ns: f64| {
        let bars = why.parts.iter().filter(|part| part.name.is_wait() == are_waits).map(|part| {
            let series = if part.name.toll().is_some() { Series::Main } else { Series::Base };
            let label = format!("{} ({})", show(part.ns), percent(part.ns / whole_ns));
            Bar::new(why.title_of(part.name), series, part.ns, label)
        });
        ranking(bars.collect())
    };
    let caption =
        format!("From {}. Blue parts can be switched off or made cheaper.", many(why.samples as f64, "sample"));
    body.figure(&format!("Time {each}, by part"), Basis::Sampled, &caption, bars(false, running_ns));
    body.figure("Time off the CPU a second", Basis::Timed, "Of all threads together.", bars(true, why.waiting_ns()));
    body.folded("The longest waits", &|inner| {
        let rows = why.waits.iter().take(2 * ROWS_SHOWN);
        let rows = rows.map(|wait| vec![wait.stack.join(" < "), wait.part.title().to_owned(), show(wait.ns)]);
        inner.table("", Some(Basis::Timed), &[(Code, "Stack"), (Text, "Part"), (Number, each)], rows.collect());
    });
    task_tables::add(body, "Time a second, by task", Basis::Sampled, &why.tasks);
    body.folded("The top functions", &|inner| {
        let functions = why.functions.iter().take(2 * ROWS_SHOWN);
        let rows = functions.map(|one| vec![one.name.clone(), why.title_of(one.part).to_owned(), show(one.ns)]);
        inner.table("", Some(Basis::Sampled), &[(Code, "Function"), (Text, "Part"), (Number, each)], rows.collect());
    });
    body.list("Notes", Text, why.notes.clone());
    fingerprint::add(body, "The machine", &why.fingerprint);
    section
}

pub fn comparison(result: &Comparison) -> Section {
    let (show, each) = unit(result.per);
    let headline = format!("{} {each} before, and {} after (timed).", show(result.before_ns), show(result.after_ns));
    let mut section = Section::new("Where the time went, before and after", None, &headline);
    let groups = result.parts.iter().map(|part| {
        let remark = match part.beyond_noise {
            true => (if part.gained_ns > 0.0 { Tone::Bad } else { Tone::Good }, signed(part.gained_ns, show)),
            false => (Tone::Plain, "within the noise".to_owned()),
        };
        let bars = before_and_after([part.before_ns, part.after_ns], show);
        BarGroup { remarks: vec![remark], ..BarGroup::new(&part.name, bars) }
    });
    let body = &mut section.body;
    body.figure(&format!("Time {each}, by part"), Basis::Sampled, "", Chart::Bars(Scale::Shared, groups.collect()));
    let mut functions: Vec<&Gain> = result.functions.iter().filter(|one| one.beyond_noise).collect();
    functions.sort_by(|a, b| b.gained_ns.abs().total_cmp(&a.gained_ns.abs()));
    let row = |one: &Gain| vec![one.name.clone(), show(one.before_ns), show(one.after_ns), signed(one.gained_ns, show)];
    let rows = functions.into_iter().take(ROWS_SHOWN).map(row).collect();
    let columns = [(Code, "Function"), (Number, "Before"), (Number, "After"), (Number, "Change")];
    body.table("Functions that changed the most", Some(Basis::Sampled), &columns, rows);
    fingerprint::add_differences(body, &result.fingerprint_differences, &["before", "after"].map(str::to_owned));
    body.list("Notes", Text, result.notes.clone());
    section
}
