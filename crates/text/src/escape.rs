//! Keeping users' text from being taken for anything else: by a terminal, a Markdown renderer or a spreadsheet.

/// Users' text with everything escaped that a terminal would act on, or that cannot be seen.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if is_invisible(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Running text that no renderer takes for markup, a mention or a link.
pub fn markdown(text: &str) -> String {
    let is_markup = |c: char| "\\`*_[]<>|&~#!$@".contains(c);
    let escaped: String =
        printable(text).chars().flat_map(|c| is_markup(c).then_some('\\').into_iter().chain([c])).collect();
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

/// For a CSV file: a spreadsheet would run text that starts like a formula.
pub fn spreadsheet_text(text: &str) -> String {
    format!("{}{}", if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_makes_no_emphasis_link_or_cell() {
        assert_eq!(markdown("_x_ [a](http://www.b) |\n"), r"\_x\_ \[a\](http\://www\.b) \|\\n");
    }
}
