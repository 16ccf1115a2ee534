//! Times as flags take them: the same units everywhere, and a bare number for seconds.

use std::time::Duration;

const UNITS: [(&str, f64); 8] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", 3600e9)];

fn with_unit(text: &str) -> Option<f64> {
    UNITS.iter().find_map(|(unit, ns)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * ns))
}

fn in_seconds(text: &str) -> Option<f64> {
    text.trim().parse().ok().or_else(|| Some(with_unit(text)? / 1e9))
}

/// For times so short that nobody would mean seconds by a bare number.
pub fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let ns = with_unit(text).or((text == "0").then_some(0.0)).filter(|ns| (0.0..1e15).contains(ns));
    ns.map(|ns| ns.round() as u64).ok_or("give a time with its unit, such as 500ns, 20us, 1.5ms or 1s")
}

/// How long to watch.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = in_seconds(text).filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a time from 10ms to 24h, such as 10, 500ms or 2m")
}

/// How long a probe loops, in seconds.
pub fn loop_time(text: &str) -> Result<f64, &'static str> {
    let seconds = in_seconds(text).filter(|seconds| *seconds > 0.0 && *seconds <= 3600.0);
    seconds.ok_or("give a time above 0 and up to 1h, such as 2, 500ms or 1m")
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = in_seconds(text).filter(|seconds| seconds.is_finite() && *seconds >= 0.0);
    let timeout = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    timeout.ok_or("give a time, such as 90, 30s or 5m")
}

/// In whole seconds. It must end before systemd's own 90.
pub fn boot_timeout(text: &str) -> Result<u32, &'static str> {
    let seconds = in_seconds(text).filter(|seconds| (1.0..=80.0).contains(seconds));
    seconds.map(|seconds| seconds.ceil() as u32).ok_or("give a time from 1s to 80s")
}
