//! Who is compared with whom, and what comes of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use systoll_measure::CONFIDENCE;
use systoll_measure::compare::Verdict;
use systoll_stats::mean;

use crate::effect::{self, FEWEST_HOSTS};
use crate::host::{Member, Setup, probes};
use crate::outliers::Outlier;

/// Equal values, added up in another order, may differ in their last digit.
const ROUNDING: f64 = 1e-9;
/// Where every host has rules of its own, listing all would square the output.
const MOST_BASE_SETUPS: usize = 10;

/// What the hosts of a comparison are set against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Design {
    /// The canaries' times against the controls'.
    Controls,
    /// The canaries' own changes against the controls', which takes out what makes hosts differ.
    PairedControls,
    /// Hosts against their own earlier runs, with no controls.
    BeforeAndAfter,
}

/// A group's canaries against their controls, or its hosts against their earlier runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Comparison {
    pub design: Design,
    pub group: usize,
    pub setup: Setup,
    pub hosts: usize,
    /// The controls, or the same hosts before.
    pub base_hosts: usize,
    /// The first 10.
    pub base_setups: Vec<Setup>,
    pub changes: Vec<Change>,
    /// Probes that most of the base has, and that some of these hosts lack.
    pub missing_probes: Vec<String>,
}

/// How one probe's time differs between the two sides.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Change {
    pub probe: String,
    /// Geometric means. With paired controls, the base is the canaries' earlier time, moved as the controls' moved.
    pub base_per_call: f64,
    pub other_per_call: f64,
    pub change_percent: f64,
    /// Null with fewer than three hosts on a side.
    pub interval_percent: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Comparison {
    pub fn is_of_canaries(&self) -> bool {
        self.design != Design::BeforeAndAfter
    }

    /// Whether both sides have the same kernel, CPU and rule hash.
    pub fn has_one_setup(&self) -> bool {
        self.base_setups == [self.setup.clone()]
    }
}

struct Sides<'a> {
    design: Design,
    group: usize,
    base: Vec<Member<'a>>,
    other: Vec<Member<'a>>,
}

/// The logarithms of a host's time, and of what it is set against within the host: its earlier time, or 1.
fn logarithms(member: &Member<'_>, probe: &str, is_paired: bool) -> Option<[f64; 2]> {
    let before = if is_paired { member.host.before.as_ref()?.of(probe)? } else { 1.0 };
    Some([member.now.of(probe)?.ln(), before.ln()])
}

impl Sides<'_> {
    fn change(&self, probe: &str, confidence: f64) -> Option<Change> {
        let values = |members: &[Member<'_>]| -> (Vec<f64>, Vec<f64>) {
            let pairs = members.iter().filter_map(|member| logarithms(member, probe, self.design != Design::Controls));
            pairs.map(|[now, before]| (now, now - before)).unzip()
        };
        let ((_, base), (now, other)) = (values(&self.base), values(&self.other));
        let (difference, interval) = match self.design {
            Design::BeforeAndAfter => (mean(&other), effect::within(&other, confidence)),
            _ => (mean(&other) - mean(&base), effect::between(&base, &other, confidence)),
        };
        let percent = |difference: f64| 100.0 * difference.exp_m1().min(1e12);
        difference.is_finite().then(|| Change {
            probe: probe.to_owned(),
            base_per_call: (mean(&now) - difference).exp(),
            other_per_call: mean(&now).exp(),
            change_percent: percent(difference),
            interval_percent: interval.map(|interval| interval.ends().map(percent)),
            verdict: Verdict::of(interval, ROUNDING),
        })
    }

    fn compared(&self, confidence: f64) -> Comparison {
        let base = self.base.iter().filter_map(|member| match self.design {
            Design::BeforeAndAfter => member.host.before.as_ref(),
            _ => Some(member.now),
        });
        let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
        base.clone().flat_map(|run| &run.per_call).for_each(|one| *counts.entry(&one.0).or_default() += 1);
        let is_missing = |probe: &str| self.other.iter().any(|member| member.now.of(probe).is_none());
        let missing = counts.into_iter().filter(|(probe, count)| 2 * count > self.base.len() && is_missing(probe));
        Comparison {
            design: self.design,
            group: self.group,
            setup: self.other[0].now.setup.clone(),
            hosts: self.other.len(),
            base_hosts: self.base.len(),
            base_setups: base
                .map(|run| &run.setup)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .take(MOST_BASE_SETUPS)
                .cloned()
                .collect(),
            changes: probes(&self.other).into_iter().filter_map(|probe| self.change(probe, confidence)).collect(),
            missing_probes: missing.map(|(probe, _)| probe.clone()).collect(),
        }
    }
}

fn earlier_setup<'a>(member: &Member<'a>) -> Option<&'a Setup> {
    member.host.before.as_ref().map(|run| &run.setup).filter(|setup| setup.counted == member.now.setup.counted)
}

/// `candidates` are the groups, less their canaries and outliers.
fn against_controls<'a>(group: usize, canaries: Vec<Member<'a>>, candidates: &[Vec<Member<'a>>]) -> Sides<'a> {
    let own = &canaries[0].now.setup;
    let earlier: BTreeSet<&Setup> = canaries.iter().filter_map(earlier_setup).collect();
    // Hosts that have the new rules already would water the difference down, so they come last.
    let choices: [&dyn Fn(&Setup) -> bool; 3] = [&|setup| earlier.contains(setup), &|setup| setup != own, &|_| true];
    let chosen = choices.iter().map(|is_wanted| {
        let fits = |first: &Member<'_>| first.now.setup.is_like(own) && is_wanted(&first.now.setup);
        candidates.iter().filter(|group| group.first().is_some_and(fits)).flatten().copied().collect::<Vec<_>>()
    });
    let controls = chosen.into_iter().find(|controls| !controls.is_empty()).unwrap_or_default();
    let steady: Vec<_> = controls.iter().filter(|one| earlier_setup(one) == Some(&one.now.setup)).copied().collect();
    let has_pair = |canary: &Member<'_>| {
        earlier_setup(canary).is_some_and(|setup| setup.is_like(own))
            && canary.now.per_call.iter().all(|one| logarithms(canary, &one.0, true).is_some())
    };
    match steady.len() >= FEWEST_HOSTS && canaries.iter().all(has_pair) {
        true => Sides { design: Design::PairedControls, group, base: steady, other: canaries },
        false => Sides { design: Design::Controls, group, base: controls, other: canaries },
    }
}

/// The intervals of all these hold together.
fn together(all: &[Sides<'_>]) -> Vec<Comparison> {
    let intervals: usize = all.iter().map(|sides| probes(&sides.other).len()).sum();
    all.iter().map(|sides| sides.compared(1.0 - (1.0 - CONFIDENCE) / intervals as f64)).collect()
}

/// Each group's canaries against their controls, then each group against its earlier self.
pub fn all(groups: &[Vec<Member<'_>>], outliers: &[Outlier]) -> Vec<Comparison> {
    // A sick control would hide a regression. A sick canary may be one, and stays.
    let odd: BTreeSet<&String> = outliers.iter().map(|outlier| &outlier.host).collect();
    let is_control = |member: &&Member<'_>| !member.host.is_canary && !odd.contains(&member.host.name);
    let candidates: Vec<Vec<_>> =
        groups.iter().map(|group| group.iter().filter(is_control).copied().collect()).collect();
    let (mut of_canaries, mut over_time) = (Vec::new(), Vec::new());
    for (group, members) in (1..).zip(groups) {
        let canaries: Vec<_> = members.iter().filter(|member| member.host.is_canary).copied().collect();
        if !canaries.is_empty() {
            of_canaries.push(against_controls(group, canaries, &candidates));
        }
        let mut by_past: BTreeMap<&Setup, Vec<Member<'_>>> = BTreeMap::new();
        for (setup, member) in members.iter().filter_map(|member| Some((earlier_setup(member)?, member))) {
            by_past.entry(setup).or_default().push(*member);
        }
        let sides = |hosts: Vec<_>| Sides { design: Design::BeforeAndAfter, group, base: hosts.clone(), other: hosts };
        over_time.extend(by_past.into_values().map(sides));
    }
    [together(&of_canaries), together(&over_time)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::invented::{host, measurement, named, normal};
    use crate::host::{Host, grouped};

    fn compare(hosts: Vec<Host>) -> Vec<Comparison> {
        let hosts = named(hosts);
        let groups = grouped(&hosts);
        all(&groups, &crate::outliers::find(&groups).0)
    }

    fn several(count: usize, is_canary: bool, setup: &str, time: f64) -> Vec<Host> {
        (0..count).map(|index| host(is_canary, setup, &[time + index as f64 / 100.0])).collect()
    }

    #[test]
    fn controls_have_the_same_kernel_and_cpu_and_not_yet_the_new_rules() {
        let others = [("k c old", 100.0), ("k2 c old", 900.0), ("k c2 old", 10.0), ("k c new", 120.0)];
        let mut hosts: Vec<Host> = others.iter().flat_map(|(setup, time)| several(5, false, setup, *time)).collect();
        hosts.extend([several(3, true, "k c new", 120.0), several(3, true, "k3 c new", 120.0)].concat());
        let found = compare(hosts);
        assert_eq!((found[0].base_hosts, found[0].changes[0].change_percent.round()), (5, 20.0));
        assert_eq!(found[0].changes[0].verdict, Verdict::Slower);
        assert_eq!((found.len(), found[1].base_hosts, found[1].changes.len()), (2, 0, 0));
    }

    #[test]
    fn earlier_runs_take_out_what_makes_hosts_differ_and_what_befell_them_all() {
        let random = &mut fastrand::Rng::with_seed(3);
        let mut paired = |is_canary: bool| {
            let (own, drift, effect) = (500.0 * (0.2 * normal(random)).exp(), 1.3, if is_canary { 1.05 } else { 1.0 });
            let now = own * drift * effect * (0.005 * normal(random)).exp();
            let before = Some(measurement("k c old", &[own]));
            Host { before, ..host(is_canary, if is_canary { "k c new" } else { "k c old" }, &[now]) }
        };
        let mut hosts: Vec<Host> = (0..40).map(|index| paired(index < 5)).collect();
        hosts.extend(several(9, false, "k c unrelated", 5000.0));
        let found = compare(hosts.clone());
        let [low, high] = found[0].changes[0].interval_percent.unwrap();
        assert_eq!((found[0].design, found[0].base_hosts), (Design::PairedControls, 35));
        assert!(3.0 < low && low < 5.0 && 5.0 < high && high < 7.0, "{low} to {high}");
        assert_eq!((found[1].design, found[1].changes[0].change_percent.round()), (Design::BeforeAndAfter, 30.0));

        hosts[0].before = None;
        let found = compare(hosts);
        assert_eq!((found[0].design, found[0].changes[0].verdict), (Design::Controls, Verdict::NoDifferenceShown));
    }

    /// How many of 400 fleets show a difference in any of three probes.
    fn alarms(canaries: usize, effect: f64, noise: fn(&mut fastrand::Rng) -> f64) -> usize {
        let random = &mut fastrand::Rng::with_seed(4);
        let alarms = (0..400).filter(|_| {
            let one = |index: usize| {
                let (setup, time) = if index < canaries { ("k c new", 500.0 * effect) } else { ("k c old", 500.0) };
                host(index < canaries, setup, &[0; 3].map(|_| time * noise(random).exp()))
            };
            compare((0..60).map(one).collect())[0]
                .changes
                .iter()
                .any(|change| change.verdict != Verdict::NoDifferenceShown)
        });
        alarms.count()
    }

    #[test]
    fn false_alarms_stay_under_5_in_100_and_a_real_change_is_found() {
        let plain: fn(&mut fastrand::Rng) -> f64 = |random| 0.03 * normal(random);
        let skewed: fn(&mut fastrand::Rng) -> f64 = |random| -0.05 * (1.0 - random.f64()).ln();
        let some_sick: fn(&mut fastrand::Rng) -> f64 = |random| 0.03 * normal(random) + f64::from(random.f64() < 0.03);
        for (name, noise) in [("normal", plain), ("skewed", skewed), ("some sick", some_sick)] {
            let counts = [alarms(3, 1.0, noise), alarms(10, 1.0, noise), alarms(10, 1.1, noise)];
            println!("{name}: {counts:?} of 400");
            assert!(counts[0] <= 20 && counts[1] <= 24 && counts[2] >= 380, "{name}: {counts:?} of 400");
        }
    }
}
