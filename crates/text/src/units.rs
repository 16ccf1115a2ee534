//! Figures with their units, as the terminal and the report show them.

/// With as many decimals as its size calls for.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 10_000.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 4,
    };
    format!("{value:.decimals$}")
}

/// To three digits, in the unit that suits it.
pub fn time(ns: f64) -> String {
    let (value, unit) = match ns.abs() {
        ..999.5 => return format!("{:.0} ns", ns.round() + 0.0),
        ..999.5e3 => (ns / 1e3, "µs"),
        ..999.5e6 => (ns / 1e6, "ms"),
        _ => (ns / 1e9, "s"),
    };
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$} {unit}")
}

pub fn whole_time(ns: u64) -> String {
    time(ns as f64)
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn size(bytes: impl Into<i128>) -> String {
    let bytes: i128 = bytes.into();
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes.abs() >> shift > 0) {
        Some((shift, unit)) if bytes % (1 << shift) == 0 => format!("{} {unit}", bytes >> shift),
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None if bytes == 0 => "0".to_owned(),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_three_digits_on_either_side_of_each_step() {
        let shown = [-0.2, 999.4, 999.5, 9_994.0, 9_996.0, 99_960.0, 999_600.0, -2.5e6, 4e12].map(time);
        assert_eq!(
            shown,
            ["0 ns", "999 ns", "1.00 µs", "9.99 µs", "10.0 µs", "100 µs", "1.00 ms", "-2.50 ms", "4000 s"]
        );
    }

    #[test]
    fn a_size_is_whole_only_if_it_is_exact() {
        assert_eq!(
            [0, 1023, 2048, 2049, -3 << 20].map(|bytes: i64| size(bytes)),
            ["0", "1023 B", "2 KiB", "2.0 KiB", "-3 MiB"]
        );
    }
}
