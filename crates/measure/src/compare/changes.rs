//! From the sides to their comparison.

use anyhow::{bail, ensure};
use systoll_host::fingerprint::{self, FactDifference};
use systoll_stats::{Estimate, Interval, Spread};
use systoll_text::listed;

use super::perf;
use super::result::{AcrossBoots, Change, Comparison, Correlated, Limit, SideProbe, SideSummary};
use super::side::{Level, Quantity, Side, TIME, letter};
use super::verdict::Verdict;
use crate::CONFIDENCE;
use crate::results::Method;

const CPU_TIME: &str = "task_clock_ns";
/// The measures that follow the machine's speed as the time does, and the power by which they do.
const FOLLOWS_SPEED: [(&str, i32); 4] = [(TIME, 1), (CPU_TIME, 1), ("cycles", 1), ("ipc", -1)];
/// A drift of the machine is mentioned from this size on.
const NOTABLE_DRIFT_PERCENT: f64 = 2.0;

/// The machine's own change of speed may explain none of the change, or all that it could. The interval covers both.
fn change(sides: &[Side], side: usize, [base, other]: [&Quantity; 2], confidence: f64) -> Change {
    let power = FOLLOWS_SPEED.iter().find(|known| known.0 == base.measure).map(|known| known.1);
    let reference_ns = base.control_ns().filter(|_| sides[0].shares_control_with(&sides[side]));
    let steadied = power
        .zip(reference_ns)
        .and_then(|(power, reference_ns)| base.at_speed(reference_ns, power).zip(other.at_speed(reference_ns, power)));
    let cover = |interval: &dyn Fn(Estimate, Estimate) -> Option<Interval>| {
        let plain = interval(base.estimate, other.estimate)?;
        steadied.map_or(Some(plain), |(base, other)| Some(plain.hull(interval(base, other)?)))
    };
    let difference = cover(&|base, other| other.minus(base).interval(confidence));
    let percent = |ratio: f64| 100.0 * (ratio - 1.0);
    Change {
        side,
        probe: base.probe.clone(),
        measure: sides[0].name_of(base),
        base_per_call: base.estimate.mean,
        other_per_call: other.estimate.mean,
        difference_interval_per_call: difference.map(Interval::ends),
        change_percent: Some(percent(other.estimate.mean / base.estimate.mean)).filter(|percent| percent.is_finite()),
        interval_percent: cover(&|base, other| other.ratio_interval(base, confidence))
            .map(|ratio| ratio.ends().map(percent)),
        machine_drift_percent: steadied
            .and(other.control_ns().zip(reference_ns))
            .map(|(other, base)| percent(other / base)),
        // Times are stored to a hundredth, and the same values added up in another order may differ in their last digit.
        verdict: match base.measure == TIME {
            true => Verdict::of(difference, 0.02),
            false => Verdict::of(difference, 1e-9 * base.estimate.mean.abs()).for_counter(),
        },
    }
}

/// The intervals of all the times hold together, and so do those of all the counters.
fn changes(sides: &[Side]) -> anyhow::Result<Vec<Change>> {
    let Some((base, others)) = sides.split_first() else { bail!("there is nothing to compare") };
    let mut pairs = Vec::new();
    for (index, other) in (1..).zip(others) {
        let [counted, timed] =
            if base.method == Method::Counted { [base, other] } else { [other, base] }.map(|side| &side.name);
        ensure!(
            base.method == other.method,
            "{counted} was counted under emulation and {timed} was timed; the two cannot be compared"
        );
        let known = pairs.len();
        pairs.extend(
            base.quantities.iter().filter_map(|own| Some((index, [own, other.find(&own.probe, &own.measure)?]))),
        );
        ensure!(pairs.len() > known, "{} and {} have no probe or counter in common", base.name, other.name);
    }
    let times = pairs.iter().filter(|(_, pair)| pair[0].measure == TIME).count();
    let changes = pairs.iter().map(|(index, pair)| {
        let rivals = if pair[0].measure == TIME { times } else { pairs.len() - times };
        change(sides, *index, *pair, 1.0 - (1.0 - CONFIDENCE) / rivals as f64)
    });
    Ok(changes.collect())
}

/// With one side there is nothing else to show, so it is summed up whatever its level.
fn across_boots(sides: &[Side]) -> Vec<AcrossBoots> {
    let is_summed = |side: &Side| side.has_many_runs() || sides.len() == 1 && !side.is_of_perf_stat();
    let rows = sides.iter().enumerate().filter(|(_, side)| is_summed(side)).flat_map(|(index, side)| {
        side.quantities.iter().map(move |quantity| {
            let spread = Spread::of(&quantity.values);
            AcrossBoots {
                side: index,
                probe: quantity.probe.clone(),
                measure: side.name_of(quantity),
                min_per_call: spread.min,
                mean_per_call: spread.mean,
                median_per_call: spread.median,
                max_per_call: spread.max,
            }
        })
    });
    rows.collect()
}

/// By the time, or where perf stat gave none, by the CPU time.
fn limit(limit_percent: f64, sides: &[Side], changes: &[Change]) -> anyhow::Result<Limit> {
    let unit = sides[0].method.unit();
    let has_time = |side: usize| changes.iter().any(|change| change.side == side && change.measure == unit);
    let mut times = changes
        .iter()
        .filter(|change| change.measure == if has_time(change.side) { unit } else { CPU_TIME })
        .peekable();
    ensure!(times.peek().is_some(), "--fail-above needs a time on two sides, and these results have none");
    let mut limit = Limit { limit_percent, ..Limit::default() };
    for Change { side, probe, verdict, .. } in times.filter(|change| change.change_percent > Some(limit_percent)) {
        let (what, named) = (format!("{probe} in {}", letter(*side)), SideProbe { side: *side, probe: probe.clone() });
        if matches!(verdict, Verdict::Slower | Verdict::Higher) {
            limit.regressed.push(named);
            limit.notes.push(format!("Regressed: {what} is more than {limit_percent}% slower."));
        } else {
            limit.undecided.push(named);
            limit
                .notes
                .push(format!("Undecided: {what} seems more than {limit_percent}% slower, but that may be noise."));
        }
    }
    // Nothing shows whether a probe has regressed in a side that lacks it.
    for (side, other) in sides.iter().enumerate() {
        for probe in sides[0].probes().difference(&other.probes()) {
            limit.undecided.push(SideProbe { side, probe: (*probe).to_owned() });
            limit.notes.push(format!("Undecided: {} lacks {probe}.", letter(side)));
        }
    }
    if limit.notes.is_empty() {
        limit.notes.push(format!("No probe is more than {limit_percent}% slower."));
    }
    Ok(limit)
}

fn notes(sides: &[Side], changes: &[Change], differences: &[FactDifference], spans_boots: bool) -> Vec<String> {
    let method = sides[0].method;
    let mut notes = vec![match method {
        Method::Timed => "Timed.".to_owned(),
        Method::Counted => "Counted under emulation: instructions, which show no cache or branch misses.".to_owned(),
    }];
    if changes.len() > 1 {
        notes[0] += " The intervals of all the probes hold together at 95%.";
    }
    let mut note_if = |applies: bool, note: &str| notes.extend(applies.then(|| note.to_owned()));
    let fingerprinted = sides.iter().filter(|side| !side.is_of_perf_stat()).count();
    note_if(fingerprinted > 1 && differences.is_empty(), "The fingerprints are the same.");
    note_if(fingerprinted < sides.len(), "perf stat counts the whole program, its start and end included.");
    note_if(
        changes.iter().any(|change| change.verdict == Verdict::NoInterval),
        "A single run gives no interval: repeat it, with perf stat -r or more boots.",
    );
    note_if(
        spans_boots && method == Method::Timed && sides.iter().any(|side| side.level != Level::Boot),
        "These are different boots, and a single boot cannot show how much boots vary: `systoll campaign` can.",
    );
    for side in 1..sides.len() {
        let times = changes.iter().filter(|change| change.side == side && change.measure == method.unit());
        let drift = times.filter_map(|change| change.machine_drift_percent).max_by(|a, b| a.abs().total_cmp(&b.abs()));
        notes.extend(drift.filter(|drift| drift.abs() >= NOTABLE_DRIFT_PERCENT).map(|drift| {
            format!("A loop that makes no call differed by up to {drift:+.0}% in {}: the machine's speed changed, and the intervals allow for that.", letter(side))
        }));
    }
    for (side, other) in sides.iter().enumerate() {
        let probes: Vec<String> = (&sides[0].probes() ^ &other.probes()).into_iter().map(str::to_owned).collect();
        notes.extend(probes.first().map(|_| format!("Only one of A and {} has {}.", letter(side), listed(&probes))));
    }
    notes.extend(sides.iter().flat_map(|side| side.notes.iter().cloned()));
    notes
}

impl Comparison {
    /// Every side against the first. `correlate` has pairs of quantities, each named `PROBE` or `PROBE:MEASURE`.
    pub fn of(
        mut sides: Vec<Side>,
        correlate: &[[String; 2]],
        limit_percent: Option<f64>,
    ) -> anyhow::Result<Comparison> {
        perf::name_calls(&mut sides);
        let (changes, mut correlations) = (changes(&sides)?, Vec::new());
        for [x, y] in correlate {
            for (index, side) in sides.iter().enumerate() {
                let (found, pairs) = side.correlate([x, y])?;
                let (r, interval) =
                    (found.map(|found| found.r), found.and_then(|found| found.interval).map(Interval::ends));
                correlations.push(Correlated { side: index, x: x.clone(), y: y.clone(), pairs, r, interval });
            }
        }
        let mut differences = fingerprint::differences(&sides.iter().map(Side::fingerprints).collect::<Vec<_>>());
        let spans_boots = differences.iter().any(|row| row.fact == "boot_id");
        // Where a side has many boots anyway, their ids tell nothing.
        differences.retain(|row| row.fact != "boot_id" || sides.iter().all(|side| side.level != Level::Boot));
        let fail_above = limit_percent.map(|percent| limit(percent, &sides, &changes)).transpose()?;
        let mut notes = notes(&sides, &changes, &differences, spans_boots);
        notes.extend(fail_above.iter().flat_map(|limit| limit.notes.clone()));
        Ok(Comparison {
            method: sides[0].method,
            confidence: CONFIDENCE,
            across_boots: across_boots(&sides),
            sides: sides
                .into_iter()
                .map(|side| SideSummary { name: side.name, level: side.level, count: side.units })
                .collect(),
            changes,
            correlations,
            fingerprint_differences: differences,
            fail_above,
            notes,
        })
    }
}
