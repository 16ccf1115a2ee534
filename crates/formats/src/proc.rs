//! The small text files of `/proc`, and the tables of accounts.

/// The value of a `Key:` line.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// The numbers of a line such as `Uid:` or `Groups:`.
pub fn ids(status: &str, key: &str) -> Option<Vec<u32>> {
    field(status, key)?.split_whitespace().map(|id| id.parse().ok()).collect()
}

/// The kernel's flags for a task, from its `stat`. The name before them may hold anything.
pub fn task_flags(stat: &str) -> Option<u32> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()
}

/// The names and ids of `/etc/passwd` or `/etc/group`. They come last to first, so that a map of them keeps the
/// first entry, as the C library does.
pub fn accounts(text: &str) -> impl Iterator<Item = (String, u32)> {
    text.lines().rev().filter_map(|line| {
        let mut parts = line.split(':');
        Some((parts.next()?.to_owned(), parts.nth(1)?.parse().ok()?))
    })
}
