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

/// A number's separators, first and last.
fn marks(text: &str, rest: &str) -> Option<(char, char)> {
    let marks = || text[..text.len() - rest.len()].chars().filter(|c| !c.is_ascii_digit());
    marks().next().zip(marks().next_back())
}

/// Whether its last digits are a fraction, if the number alone shows that. Locales group digits by three or four.
fn has_fraction(groups: &[&str], (first_mark, last_mark): (char, char)) -> Option<bool> {
    match groups {
        [first, .., last] if !(3..=4).contains(&last.len()) || first.starts_with('0') || first.len() > 4 => Some(true),
        [_, _] if ['.', ','].contains(&last_mark) => None,
        _ => Some(first_mark != last_mark),
    }
}

/// The decimal point that a number shows. `is_plain` if perf never groups its digits.
pub fn point_of(text: &str, is_plain: bool) -> Option<char> {
    let (groups, rest) = digit_groups(text)?;
    let marks = marks(text, rest)?;
    match (is_plain || has_fraction(&groups, marks)?, marks.1) {
        (true, point) => Some(point),
        (false, '.') => Some(','),
        (false, ',') => Some('.'),
        _ => None,
    }
}

/// The number that a line starts with, and the rest of the line.
pub struct Count<'a> {
    /// `None` for the likes of 1.234, where the decimal point is not known.
    pub value: Option<f64>,
    pub has_fraction: bool,
    pub rest: &'a str,
}

/// A count in the text, whose digits may be grouped.
pub fn grouped(text: &str, point: Option<char>) -> Option<Count<'_>> {
    let (groups, rest) = digit_groups(text)?;
    let by_marks = |marks: (char, char)| has_fraction(&groups, marks).or(point.map(|point| point == marks.1));
    let Some(has_fraction) = marks(text, rest).map_or(Some(false), by_marks) else {
        return Some(Count { value: None, has_fraction: false, rest });
    };
    Some(Count { value: Some(value(&groups, has_fraction)?), has_fraction, rest })
}

/// Any other number, whose one separator is the decimal point.
pub fn plain(text: &str) -> Option<(f64, &str)> {
    let (groups, _) = digit_groups(text)?;
    let groups = &groups[..groups.len().min(if text[groups[0].len()..].starts_with(' ') { 1 } else { 2 })];
    let length = groups.iter().map(|group| group.len()).sum::<usize>() + groups.len() - 1;
    let (end, _) = text.char_indices().nth(length).unwrap_or((text.len(), ' '));
    Some((value(groups, groups.len() == 2)?, &text[end..]))
}
