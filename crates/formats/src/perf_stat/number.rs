//! Numbers as C's `printf` writes them in any locale.

/// What locales put between digits. The last stands for a byte of some older encoding.
const SEPARATORS: [char; 10] = ['.', ',', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}', '٫', '٬', '\u{fffd}'];

/// No counter gets there, and below it squares and changes of unit stay finite.
const TOO_LARGE: f64 = 1e30;

/// The runs of digits that a text starts with, and the rest. A plain space separates only thousands.
fn digit_groups(text: &str) -> Option<(Vec<&str>, &str)> {
    let digits = |text| str::split_at(text, str::find(text, |c: char| !c.is_ascii_digit()).unwrap_or(str::len(text)));
    let (first, mut rest) = Some(digits(text)).filter(|(first, _)| !first.is_empty())?;
    let mut groups = vec![first];
    loop {
        let (group, after) = rest.strip_prefix(|c| c == ' ' || SEPARATORS.contains(&c)).map_or(("", rest), digits);
        if group.is_empty() || rest.starts_with(' ') && group.len() != 3 {
            return Some((groups, rest));
        }
        groups.push(group);
        rest = after;
    }
}

fn value(groups: &[&str], has_fraction: bool) -> Option<f64> {
    let (whole, fraction) = groups.split_at(groups.len() - usize::from(has_fraction));
    format!("{}.{}0", whole.concat(), fraction.concat()).parse().ok().filter(|value: &f64| *value < TOO_LARGE)
}

/// A count in the text. perf gives it two decimals, six or none, and no locale's last group of digits is that long.
pub fn grouped(text: &str) -> Option<(f64, &str)> {
    let (groups, rest) = digit_groups(text)?;
    let has_fraction = matches!(groups[..], [_, .., last] if !(3..=4).contains(&last.len()));
    Some((value(&groups, has_fraction)?, rest))
}

/// Any other number, whose one separator is the decimal point.
pub fn plain(text: &str) -> Option<(f64, &str)> {
    let (groups, _) = digit_groups(text)?;
    let groups = &groups[..groups.len().min(if text[groups[0].len()..].starts_with(' ') { 1 } else { 2 })];
    let length = groups.iter().map(|group| group.len()).sum::<usize>() + groups.len() - 1;
    let (end, _) = text.char_indices().nth(length).unwrap_or((text.len(), ' '));
    Some((value(groups, groups.len() == 2)?, &text[end..]))
}
