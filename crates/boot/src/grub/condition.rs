//! GRUB's `test`, with a third answer for what only the boot will tell.

/// True, false, or `None` where only the boot will tell.
pub type Truth = Option<bool>;

/// `strongest` is the value that settles it: true for "or", false for "and".
fn combine(parts: impl Iterator<Item = Truth>, strongest: bool) -> Truth {
    let parts: Vec<Truth> = parts.collect();
    if parts.contains(&Some(strongest)) { Some(strongest) } else { (!parts.contains(&None)).then_some(!strongest) }
}

fn simple(words: &[Option<&str>], file_test: &dyn Fn(&str, &str) -> Truth) -> Truth {
    let number = |text: &str| text.parse::<i64>().ok();
    match *words {
        [] => Some(false),
        [Some(left), Some("=" | "=="), Some(right)] => Some(left == right),
        [Some(left), Some("!="), Some(right)] => Some(left != right),
        [Some("!"), _, ..] => simple(&words[1..], file_test).map(|truth| !truth),
        [Some(text)] | [Some("-n"), Some(text)] => Some(!text.is_empty()),
        [Some("-z"), Some(text)] => Some(text.is_empty()),
        [Some(test @ ("-e" | "-f" | "-s" | "-d")), Some(path)] => file_test(test, path),
        [Some(left), Some(operator), Some(right)] => {
            let order = number(left)?.cmp(&number(right)?);
            let truths = [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le(), order.is_gt(), order.is_ge()];
            Some(truths[["-eq", "-ne", "-lt", "-le", "-gt", "-ge"].iter().position(|known| *known == operator)?])
        }
        _ => None,
    }
}

pub fn test(words: &[Option<&str>], file_test: &dyn Fn(&str, &str) -> Truth) -> Truth {
    const MOST_WORDS: usize = 200;
    if words.contains(&Some("(")) || words.len() > MOST_WORDS {
        return None;
    }
    let all = |words: &[Option<&str>]| {
        combine(words.split(|word| *word == Some("-a")).map(|words| simple(words, file_test)), false)
    };
    combine(words.split(|word| *word == Some("-o")).map(all), true)
}
