//! The text of function_graph, `perf script` and `perf report`.

use std::io::Read;

use systoll_formats::folded::Stacks;
use systoll_observe::dive::diff::Diff;
use systoll_observe::dive::{Call, Timeline, Trace};
use systoll_observe::profile::skew::Skew;
use systoll_observe::profile::{Profile, Samples};

use crate::assert_is_plain;

/// No name adds a line to the folded text, or an element to the picture.
fn check_stacks(stacks: &Stacks<'_>) {
    let (folded, svg) = (stacks.folded(), systoll_page::flame_file(stacks, "title"));
    assert!(folded.lines().all(|line| line.rsplit_once(' ').is_some_and(|(_, weight)| weight.parse::<u64>().is_ok())));
    let frames = svg.lines().filter(|line| line.starts_with("<g "));
    frames.for_each(|frame| assert_eq!(frame.matches('<').count(), 7, "{frame}"));
    [folded, svg].iter().for_each(|text| assert_is_plain(text));
}

fn check_calls(calls: &[Call]) {
    for call in calls {
        assert!(call.times.cut_calls <= call.times.calls, "{call:?}");
        check_calls(&call.callees);
    }
}

pub fn dive(input: &[u8]) {
    let timeline = input.len().is_multiple_of(8).then(|| Timeline::new().unwrap());
    let Ok((mut trace, timeline)) = Trace::read(input, timeline) else { return };
    if let Some(timeline) = timeline {
        let json = std::io::read_to_string(timeline.finish().unwrap()).unwrap();
        serde_json::from_str::<serde_json::Value>(&json).unwrap();
    }
    [&trace.calls, &trace.interrupts].into_iter().for_each(|calls| check_calls(calls));
    check_stacks(&trace.stacks());
    trace.inflation();
    assert!(Diff::between(&trace, &trace, 0.1).verdict == systoll_rules::prove::Verdict::Same);

    // A pipe hands the text over in pieces of any length.
    let (first, second) = input.split_at(input.len() / 2);
    if input.len() % 4 == 1 {
        assert_eq!(Trace::read(first.chain(second), None).unwrap().0.calls, trace.calls);
    } else if let Ok((shorter, _)) = Trace::read(second, None) {
        Diff::between(&shorter, &trace, 0.1);
    }
    if let Some(name) = trace.calls.iter().flat_map(|call| &call.callees).map(|call| call.name.clone()).next() {
        trace.focus(&name).unwrap();
    }
}

pub fn profile(input: &[u8]) {
    let Ok((events, _)) = Samples::read(input, "input") else { return };
    for samples in &events {
        let profile = Profile::of(samples, usize::MAX);
        let shares: f64 = profile.functions.iter().map(|function| function.self_share).sum();
        assert!((shares - 1.0).abs() < 1e-6, "the shares add up to {shares}");
        check_stacks(&samples.weighted_stacks());
        assert!((0.0..1.001).contains(&Skew::between([&events[0], samples], 10).moved_share));
    }
}
