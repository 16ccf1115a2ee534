//! The `name=value` fields of one record.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// Values that `ausearch -i` writes bare, whatever they hold, and the fields that can come next. Without any, the
/// value is the record's last.
const FREE_TEXT: [(&str, &[&str]); 3] =
    [("name", &[" inode=", " nametype=", " objtype="]), ("cwd", &[]), ("proctitle", &[])];

/// A record's text after its stamp. It is read anew for each question, and nothing is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields<'a> {
    rest: &'a str,
    is_interpreted: bool,
}

impl<'a> Fields<'a> {
    /// As the kernel writes them.
    #[inline]
    pub fn raw(text: &'a str) -> Fields<'a> {
        Fields { rest: text, is_interpreted: false }
    }

    /// As `ausearch -i` writes them, with words in the place of numbers.
    #[inline]
    pub fn interpreted(text: &'a str) -> Fields<'a> {
        Fields { rest: text, is_interpreted: true }
    }

    #[inline]
    pub fn is_interpreted(self) -> bool {
        self.is_interpreted
    }

    /// Of a raw SYSCALL record: the fields about the call, and those about its process, which many events share.
    #[inline]
    pub fn split_at_login(self) -> Option<(Fields<'a>, Fields<'a>)> {
        static LOGIN: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" auid="));
        let (before, from) = self.rest.split_at(LOGIN.find(self.rest.as_bytes()).filter(|_| !self.is_interpreted)?);
        // A shipper may have put the fields in another order.
        let ends_in_pid = before.bytes().rev().skip_while(u8::is_ascii_digit).take(5).eq(*b"=dip ");
        (ends_in_pid && before.starts_with("arch=")).then_some((Fields::raw(before), Fields::raw(from)))
    }

    pub fn values(self, name: &str) -> impl Iterator<Item = &'a str> {
        self.pairs().filter(move |field| field.0 == name).map(|field| field.1)
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.values(name).next()
    }

    /// The low 32 bits, which are all that a rule can test.
    pub fn number(self, name: &str, radix: u32) -> Option<u32> {
        i128::from_str_radix(self.get(name)?, radix).ok().map(|value| value as u32)
    }

    /// The major and the minor number.
    pub fn device(self, name: &str) -> Option<(u32, u32)> {
        Fields::device_in(self.get(name)?)
    }

    #[inline]
    pub fn device_in(value: &str) -> Option<(u32, u32)> {
        let colon = value.bytes().position(|byte| byte == b':')?;
        u32::from_str_radix(&value[..colon], 16).ok().zip(u32::from_str_radix(&value[colon + 1..], 16).ok())
    }

    /// A path or a key.
    pub fn text(self, name: &str) -> Option<String> {
        self.decoded(self.get(name)?).map(Cow::into_owned)
    }

    /// The kernel quotes a string, or writes it in hex if it has anything unusual in it.
    #[inline]
    pub fn decoded(self, value: &str) -> Option<Cow<'_, str>> {
        let from_hex = || hex::decode(value).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => Some(quoted.into()),
            None if value == "(null)" => None,
            None if self.is_interpreted => Some(value.into()),
            None => Some(from_hex().map_or(value.into(), Cow::Owned)),
        }
    }

    /// Of the address in a raw SOCKADDR record.
    pub fn address_family(self) -> Option<u32> {
        let mut family = [0; 2];
        hex::decode_to_slice(self.get("saddr")?.get(..4)?, &mut family).ok()?;
        // A family is below 256, so whichever byte is not zero is it, on any machine.
        Some(family[0].max(family[1]).into())
    }

    /// Each name with its value, in order. Words that are no field, such as an AVC's `denied`, are passed over.
    #[inline]
    pub fn pairs(mut self) -> impl Iterator<Item = (&'a str, &'a str)> {
        std::iter::from_fn(move || {
            loop {
                self.rest = self.rest.trim_ascii_start();
                let Some(name) = name_at(self.rest) else {
                    self.rest = &self.rest[self.rest.find([' ', '\t'])?..];
                    continue;
                };
                let after = &self.rest[name.len() + 1..];
                let length =
                    if self.is_interpreted { Fields::interpreted_length(name, after) } else { raw_length(after) };
                let value;
                (value, self.rest) = after.split_at(length);
                return Some((name, value.trim_ascii_end()));
            }
        })
    }

    fn interpreted_length(name: &str, text: &str) -> usize {
        let free = FREE_TEXT.iter().find(|row| row.0 == name).and_then(|(_, next)| match next {
            // In a message from user space, other fields follow.
            [] => (!text.ends_with('\'')).then_some(text.len()),
            _ => next.iter().find_map(|field| text.rfind(field)),
        });
        let next_field =
            || text.match_indices([' ', '\t']).map(|it| it.0).find(|at| name_at(&text[at + 1..]).is_some());
        free.or_else(next_field).unwrap_or(text.len())
    }
}

/// Of the value that starts here. Most are too short to be worth a call of memchr.
#[inline]
fn raw_length(text: &str) -> usize {
    let closing = text.as_bytes().strip_prefix(b"\"").and_then(|quoted| memchr::memchr(b'"', quoted));
    let space = || text.bytes().position(|byte| matches!(byte, b' ' | b'\t')).unwrap_or(text.len());
    closing.map_or_else(space, |at| at + 2)
}

/// The name of the field that starts here, if one does.
#[inline]
fn name_at(text: &str) -> Option<&str> {
    const IS_IN_NAME: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'[' | b']');
            byte += 1;
        }
        table
    };
    let length = text.bytes().position(|byte| !IS_IN_NAME[usize::from(byte)])?;
    (length > 0 && text.as_bytes()[length] == b'=').then(|| &text[..length])
}
