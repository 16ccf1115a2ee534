//! Counts, lists and excerpts in sentences.

/// Joins as prose does: `a, b and c`.
pub fn listed(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [rest @ .., last] => format!("{} and {last}", rest.join(", ")),
    }
}

/// A count with its noun: `1 rule`, `2 rules`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Offers the known word nearest to a mistyped one.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let (distance, nearest) = known.map(|candidate| (strsim::damerau_levenshtein(word, candidate), candidate)).min()?;
    (distance <= 2 && distance < word.len()).then(|| format!("did you mean `{nearest}`?"))
}

/// The first `limit` characters, and an ellipsis for the rest.
pub fn abridged(text: &str, limit: usize) -> String {
    text.char_indices().nth(limit).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The first `limit` lines, and then one that counts the rest.
pub fn first_few(lines: impl ExactSizeIterator<Item = String>, limit: usize) -> impl Iterator<Item = String> {
    let more = lines.len().saturating_sub(limit);
    lines.take(limit).chain((more > 0).then(|| format!("and {more} more")))
}
