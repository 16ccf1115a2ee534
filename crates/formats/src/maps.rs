//! A line of `/proc/PID/maps`, which also heads each mapping in `smaps`.

use std::borrow::Cow;

/// No machine has more addresses, and below this no sum can overflow.
const MOST_ADDRESSES: u64 = 1 << 57;

/// One mapping of a process's address space.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region<'a> {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    /// Major and minor.
    pub device: (u64, u64),
    pub inode: u64,
    /// A path, or a name in brackets, or nothing.
    pub name: Cow<'a, str>,
}

/// Straight from bytes, since `mem` reads millions of them.
#[inline]
pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let next =
        |sum: u64, digit: &u8| sum.checked_mul(radix.into())?.checked_add((*digit as char).to_digit(radix)?.into());
    digits.iter().try_fold(0, next).filter(|_| !digits.is_empty())
}

fn hex_pair(word: &[u8], separator: u8) -> Option<(u64, u64)> {
    let at = word.iter().position(|byte| *byte == separator)?;
    number(&word[..at], 16).zip(number(&word[at + 1..], 16))
}

impl Region<'_> {
    pub fn parse(mut line: &[u8]) -> Option<Region<'_>> {
        let mut word = || {
            let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
            line = rest.trim_ascii_start();
            word
        };
        let (start, end) =
            hex_pair(word(), b'-').filter(|(start, end)| start <= end && end - start < MOST_ADDRESSES)?;
        let &[_, write, execute, sharing] = word() else { return None };
        let (offset, device, inode) = (number(word(), 16)?, hex_pair(word(), b':')?, number(word(), 10)?);
        Some(Region {
            start,
            end,
            offset,
            is_writable: write == b'w',
            is_executable: execute == b'x',
            is_shared: sharing == b's',
            device,
            inode,
            name: String::from_utf8_lossy(line),
        })
    }
}
