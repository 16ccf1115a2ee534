//! Text that auditctl reads otherwise than its author meant, whether or not the line then loads.

use systoll_text::is_invisible;

use super::fields::split_pair;
use super::refused::Refused;
use super::tokens::{self, Opt, Options, c_number, starts_with_digit};
use crate::code::Code;
use crate::names;
use crate::rule::Attr;
use crate::target::Target;

/// The opening and closing marks of Jinja and Go, ERB, the shell, and build systems.
const PLACEHOLDERS: [(&str, &str); 6] =
    [("{{", "}}"), ("{%", "%}"), ("<%", "%>"), ("${", "}"), ("@@", "@@"), ("%%", "%%")];

/// The remedy for a character that looks like syntax, but that auditctl takes for plain text.
fn odd_character(text: &str) -> Option<&'static str> {
    text.chars().find_map(|c| match c {
        '\t' => Some("replace the tab: only spaces separate options"),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some("replace the long dash with `-`"),
        '"' | '\'' | '\u{2018}'..='\u{201f}' => {
            Some("remove the quotes: they become part of the value, and `\\ ` escapes a space")
        }
        _ if is_invisible(c) => Some("remove the invisible character: only plain spaces separate options"),
        _ => None,
    })
}

fn has_placeholder(text: &str) -> bool {
    let is_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '(');
    let is_in_angles = |rest: &str| {
        rest.split_once('>').is_some_and(|(word, _)| {
            word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        })
    };
    let mut opened = PLACEHOLDERS.iter().filter(|(open, _)| text.contains(open));
    opened.any(|(open, close)| text.split_once(open).is_some_and(|(_, rest)| rest.contains(close)))
        || text.split('$').skip(1).any(is_variable)
        || text.split('<').skip(1).any(is_in_angles)
}

/// Where the text shows a pitfall that is the likelier cause, the fix names that.
pub fn with_likelier_fix(refused: Refused, text: &str) -> Refused {
    let first_word = text.split(' ').find(|word| !word.is_empty()).unwrap_or("");
    match odd_character(text) {
        _ if has_placeholder(text.split(" #").next().unwrap_or(text)) => refused.fix("fill in the template"),
        Some(fix) => refused.fix(fix),
        None if text.contains(" #") => refused.fix("move the comment to a line of its own"),
        None if matches!(first_word, "sudo" | "$") || first_word.ends_with("auditctl") => {
            refused.fix("a rule file holds only auditctl's options")
        }
        None if first_word == "LIST_RULES:" => {
            refused.fix("this is the listing of an auditctl before 2.3; use its rule file")
        }
        None if text.contains(" -k -") => refused.fix("`-k` takes the next word for its key: put the key there"),
        None if text.ends_with(" \\") => refused.fix("join the lines: a backslash does not continue one"),
        None => refused,
    }
}

/// The pitfalls of a line that loads.
pub fn of_loading_line(text: &str, target: &Target) -> Vec<Refused> {
    const OTHERWISE: &str = "this line loads, but perhaps not as it was meant";
    let mut pitfalls = Vec::new();
    if has_placeholder(text) {
        let cause = "this line loads with its placeholder as plain text";
        pitfalls.push(Refused::of(Code::Template, cause).fix("fill in the template"));
    } else if let Some(fix) = odd_character(text) {
        pitfalls.push(Refused::of(Code::OddCharacter, OTHERWISE).fix(fix));
    }
    let releases = target.auditctl_releases();
    let all = tokens::split(text);
    let tokens = tokens::kept(text, &all, releases[releases.len() - 1]);
    if let Some(first_lost) = all.get(tokens.len()) {
        let cause = format!("auditctl before 4.2 has room for {} words here, and drops the rest", tokens.len());
        let fix = format!("join the syscalls with commas, so that all from `{first_lost}` on is read");
        pitfalls.push(Refused::of(Code::IgnoredText, cause).fix(&fix));
    }
    let signed = ["exit>0", "exit>=0", "exit<=-1"].into_iter().find(|test| tokens.iter().any(|token| token == test));
    pitfalls.extend(signed.filter(|_| !text.contains("success")).map(|test| {
        let cause = format!("the kernel compares without a sign, so `{test}` holds for failures and successes alike");
        Refused::of(Code::OddNumber, cause).fix("test `success`")
    }));
    pitfalls.extend(Options::new(tokens).flatten().filter_map(|option| of_option(&option)));
    pitfalls
}

fn of_option(option: &Opt<'_>) -> Option<Refused> {
    match option {
        Opt::Short('b' | 'r', number) | Opt::Long("backlog_wait_time", number) => odd_number(number, false),
        Opt::Short('S', calls) => {
            calls.split(',').filter(|call| starts_with_digit(call)).find_map(|number| odd_number(number, false))
        }
        Opt::Short('F', token) => {
            let pair = split_pair(token).ok()?;
            match Attr::from_word(&pair.name.replace("loginuid", "auid"))? {
                Attr::Exit if names::errno(pair.value).is_some() => {
                    let cause = format!("`{token}` means a successful call that returns that number");
                    Some(Refused::of(Code::PositiveErrno, cause).fix(&format!("write `-{}`", pair.value)))
                }
                Attr::Session | Attr::SaddrFam if pair.value != "unset" => odd_number(pair.value, false),
                Attr::Arch => None,
                // Modes and flags are often written in octal on purpose.
                attr => odd_number(pair.value, Attr::ARGUMENTS.contains(&attr))
                    .filter(|_| starts_with_digit(pair.value.trim_start_matches('-'))),
            }
        }
        _ => None,
    }
}

fn odd_number(text: &str, is_octal_likely: bool) -> Option<Refused> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let shown = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16),
        None => u32::from_str_radix(digits, if is_octal_likely && digits.starts_with('0') { 8 } else { 10 }),
    };
    // An argument's 64 bits, as a record shows them, are cut to the 32 that the kernel compares.
    let is_sign_extended = digits.len() == 18 && digits.to_ascii_lowercase().starts_with("0xffffffff");
    (shown != Ok(c_number(digits)) && !is_sign_extended).then(|| {
        Refused::of(Code::OddNumber, format!("auditctl reads `{text}` as {}", c_number(text)))
            .fix("write one plain number of up to 32 bits")
    })
}
