//! Times as flags take them: the same units everywhere, and a bare number for seconds.

use std::time::Duration;

use chrono::{DateTime, Days, Local, NaiveDate, NaiveDateTime, NaiveTime};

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

/// As [`moment`] takes it back.
pub fn local_time(unix_s: i64) -> String {
    let time = DateTime::from_timestamp(unix_s, 0).unwrap_or_default();
    time.with_timezone(&Local).format("%F %T %z").to_string()
}

/// In seconds since 1970. A time without a zone is local, and of an hour that comes twice it is the first.
pub fn moment(text: &str) -> Result<i64, &'static str> {
    let (text, now) = (text.trim(), Local::now());
    let dated = text.replacen('T', " ", usize::from(text.get(10..11) == Some("T"))).replace("UTC", "Z");
    let clocks = ["%T%.f", "%R"];
    let zoned = || clocks.iter().find_map(|clock| DateTime::parse_from_str(&dated, &format!("%F {clock} %#z")).ok());
    let local = || match text {
        "today" => Some(now.date_naive().into()),
        "yesterday" => Some((now.date_naive() - Days::new(1)).into()),
        _ => (clocks.iter().find_map(|clock| NaiveDateTime::parse_from_str(&dated, &format!("%F {clock}")).ok()))
            .or_else(|| NaiveDate::parse_from_str(text, "%F").ok().map(NaiveDateTime::from))
            .or_else(|| {
                Some(now.date_naive().and_time(clocks.iter().find_map(|it| NaiveTime::parse_from_str(text, it).ok())?))
            }),
    };
    let ago = || {
        let length = text.trim_start_matches('-').trim_end_matches("ago").trim_end();
        let in_days =
            |(unit, days): (&str, f64)| Some(length.strip_suffix(unit)?.trim().parse::<f64>().ok()? * days * 86_400.0);
        let seconds =
            with_unit(length).map(|ns| ns / 1e9).or_else(|| [("d", 1.0), ("w", 7.0)].into_iter().find_map(in_days));
        seconds.or((text == "now").then_some(0.0)).filter(|seconds| (0.0..1e10).contains(seconds))
    };
    // Without the @, a short number is more likely a year or a date.
    let stamp = text.strip_prefix('@').or((text.len() > 8).then_some(text)).and_then(|text| text.parse::<f64>().ok());
    (stamp.filter(|seconds| (0.0..1e10).contains(seconds)).map(|seconds| seconds as i64))
        .or_else(|| Some(zoned()?.timestamp()))
        .or_else(|| Some(local()?.and_local_timezone(Local).earliest()?.timestamp()))
        .or_else(|| Some(now.timestamp() - ago()? as i64))
        .ok_or("give a time such as 2026-12-30, '2026-12-30 14:00', 14:00, yesterday, @1798639200, or 2h or 7d for so long ago")
}
