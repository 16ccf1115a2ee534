//! Kernel arguments as the kernel sees them, and what an edit does to a list of them.

use std::fmt;

use anyhow::{bail, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Keys that mean something else each time they are given, so that one value does not replace another.
const REPEATABLE: [&str; 20] = [
    "acpi_osi",
    "bond",
    "bridge",
    "hugepagesz",
    "ifname",
    "ip",
    "memmap",
    "modprobe.blacklist",
    "nameserver",
    "rd.driver.blacklist",
    "rd.driver.pre",
    "rd.luks.name",
    "rd.luks.uuid",
    "rd.lvm.lv",
    "rd.lvm.vg",
    "rd.md.uuid",
    "systemd.mask",
    "systemd.setenv",
    "video",
    "vlan",
];

/// One argument of a kernel command line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars", schemars(with = "String"))]
pub struct Arg {
    /// Without the quotes that keep its spaces in.
    pub text: String,
    /// It depends on something that only the boot will tell, and `text` is how it is written.
    pub is_open: bool,
}

impl Arg {
    pub fn new(text: impl Into<String>) -> Arg {
        Arg { text: text.into(), is_open: false }
    }

    /// The kernel takes `-` and `_` in a key for the same.
    pub fn key(&self) -> String {
        self.text.split('=').next().unwrap_or_default().replace('-', "_")
    }

    pub fn value(&self) -> Option<&str> {
        self.text.split_once('=').map(|pair| pair.1)
    }

    pub(crate) fn is_same(&self, other: &Arg) -> bool {
        self.key() == other.key() && self.value() == other.value()
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.split_once('=') {
            _ if self.is_open || !self.text.contains(' ') => f.write_str(&self.text),
            Some((key, value)) if !key.contains(' ') => write!(f, "{key}=\"{value}\""),
            _ => write!(f, "\"{}\"", self.text),
        }
    }
}

impl Serialize for Arg {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A result has it as it is written, and an open argument is shown just so.
impl<'de> Deserialize<'de> for Arg {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Arg, D::Error> {
        String::deserialize(deserializer).map(|text| Arg { text, is_open: true })
    }
}

pub fn joined<'a>(args: impl IntoIterator<Item = &'a Arg>) -> String {
    args.into_iter().map(Arg::to_string).collect::<Vec<_>>().join(" ")
}

/// The kernel's own splitting: at blanks outside double quotes. Each argument comes with its place in the text.
pub(crate) fn split_with_spans(text: &str) -> Vec<(std::ops::Range<usize>, Arg)> {
    let (mut found, mut start, mut is_quoted) = (Vec::new(), None, false);
    for (at, letter) in text.char_indices().chain([(text.len(), ' ')]) {
        is_quoted ^= letter == '"';
        if !letter.is_ascii_whitespace() || (is_quoted && at < text.len()) {
            start.get_or_insert(at);
        } else if let Some(start) = start.take() {
            let word = &text[start..at];
            let unquoted = word.strip_suffix('"').and_then(|open| {
                let of_value = || open.split_once('=').and_then(|(key, value)| Some((key, value.strip_prefix('"')?)));
                open.strip_prefix('"').map(str::to_owned).or_else(|| of_value().map(|pair| [pair.0, pair.1].join("=")))
            });
            found.push((start..at, Arg::new(unquoted.unwrap_or_else(|| word.to_owned()))));
        }
    }
    found
}

pub fn split(text: &str) -> Vec<Arg> {
    split_with_spans(text).into_iter().map(|pair| pair.1).collect()
}

/// The loaders put these in by themselves.
pub(crate) fn without_loader_args(mut args: Vec<Arg>) -> Vec<Arg> {
    args.retain(|arg| !["BOOT_IMAGE", "initrd", "systemd.machine_id"].contains(&arg.key().as_str()));
    args
}

/// Arguments as a user gave them.
fn parse(texts: &[String]) -> anyhow::Result<Vec<Arg>> {
    let mut args = Vec::new();
    for text in texts {
        if let Some(odd) = text.chars().find(|letter| !matches!(letter, ' '..='~')) {
            bail!("`{}` holds {odd:?}; kernel arguments are printable ASCII, on one line", text.escape_debug());
        }
        ensure!(text.matches('"').count() % 2 == 0, "`{text}` has a quote that is never closed");
        args.extend(split(text));
    }
    for Arg { text, .. } in &args {
        ensure!(!text.contains('"'), "`{text}`: the kernel has no way to escape a quote; write key=\"a b\"");
        ensure!(text != "--", "what follows `--` goes to init, and is not edited");
        ensure!(!text.trim().is_empty() && !text.starts_with('='), "`{text}` has no key");
        ensure!(!text.contains("  "), "`{text}`: kernel updates would squeeze its run of spaces into one");
    }
    Ok(args)
}

/// Arguments to add to a command line, and to remove from it.
#[derive(Clone, Debug)]
pub struct Edit {
    pub add: Vec<Arg>,
    /// A key alone stands for every value of it.
    pub remove: Vec<Arg>,
    /// What is added replaces every value of its key, and goes last.
    pub is_like_grubby: bool,
}

/// What stands in the place of each argument, and last, what follows them all.
pub(crate) type Replacements = Vec<Vec<Arg>>;

/// The size of huge page that a count at this place is about.
fn page_size_before<'a>(args: impl DoubleEndedIterator<Item = &'a Arg>) -> Option<String> {
    args.rev().find(|arg| arg.key() == "hugepagesz").and_then(Arg::value).map(str::to_lowercase)
}

impl Edit {
    pub fn parse(add: &[String], remove: &[String], is_like_grubby: bool) -> anyhow::Result<Edit> {
        let edit = Edit { add: parse(add)?, remove: parse(remove)?, is_like_grubby };
        ensure!(!edit.add.is_empty() || !edit.remove.is_empty(), "name an argument to add or to remove");
        Ok(edit)
    }

    /// Arguments of one identity replace each other.
    fn identities<'a>(args: impl Iterator<Item = &'a Arg>) -> Vec<(String, Option<String>)> {
        let args: Vec<&Arg> = args.collect();
        let identity = |(at, arg): (usize, &&Arg)| {
            let (key, value) = (arg.key(), arg.value().map(str::to_lowercase));
            let which = match key.as_str() {
                "console" => value.and_then(|value| value.split(',').next().map(str::to_owned)),
                "hugepages" => page_size_before(args[..at].iter().copied()),
                key => value.filter(|_| REPEATABLE.contains(&key)),
            };
            (key, which)
        };
        args.iter().enumerate().map(identity).collect()
    }

    fn removes(&self, old: &[Arg], at: usize) -> bool {
        let names_it = |(place, unwanted): (usize, &Arg)| {
            let size = page_size_before(self.remove[..place].iter()).filter(|_| unwanted.key() == "hugepages");
            unwanted.key() == old[at].key()
                && unwanted.value().is_none_or(|value| old[at].value() == Some(value))
                && (size.is_none() || size == page_size_before(old[..at].iter()))
        };
        self.remove.iter().enumerate().any(names_it) && !self.add.iter().any(|wanted| wanted.is_same(&old[at]))
    }

    /// As grubby does it, and so in the order given. What is there already stays where it is.
    fn append(&self, kept: &mut Vec<(usize, Arg)>, end: usize) {
        let is_replaced = |arg: &Arg| self.add.iter().any(|new| new.key() == arg.key());
        let present = Vec::from_iter(kept.iter().map(|pair| &pair.1).filter(|arg| is_replaced(arg)));
        if present.len() != self.add.len() || present.iter().zip(&self.add).any(|(old, new)| !old.is_same(new)) {
            kept.retain(|pair| !is_replaced(&pair.1));
            kept.extend(self.add.iter().map(|arg| (end, arg.clone())));
        }
    }

    /// The last console is `/dev/console`, so those that are named come in the order given.
    fn order_consoles(&self, kept: &mut [(usize, Arg)]) {
        let rank = |arg: &Arg| self.add.iter().position(|new| new.key() == "console" && new.is_same(arg));
        let mut places = Vec::from_iter(kept.iter_mut().map(|pair| &mut pair.1).filter(|arg| rank(arg).is_some()));
        let mut consoles = Vec::from_iter(places.iter().map(|arg| Arg::clone(arg)));
        consoles.sort_by_key(rank);
        places.iter_mut().zip(consoles).for_each(|(place, console)| **place = console);
    }

    fn replace_in_place(&self, kept: &mut Vec<(usize, Arg)>, end: usize) -> anyhow::Result<()> {
        let wanted = Edit::identities(self.add.iter());
        for (first, identity) in wanted.iter().enumerate().filter(|(at, one)| !wanted[..*at].contains(one)) {
            let group = || self.add.iter().zip(&wanted).filter(|pair| pair.1 == identity).map(|pair| pair.0);
            let present = Edit::identities(kept.iter().map(|pair| &pair.1));
            let has_no_size = *identity == ("hugepages".to_owned(), None);
            // Beside a count that has its size, it is for the default size, and stands for no other.
            let is_for_default = has_no_size && wanted.iter().any(|other| other.0 == identity.0 && other.1.is_some());
            let is_bare_count = has_no_size && !is_for_default;
            let is_match = |at: &usize| present[*at] == *identity || (is_bare_count && present[*at].0 == identity.0);
            let matches: Vec<usize> = (0..kept.len()).filter(is_match).collect();
            ensure!(
                !is_bare_count || matches.iter().all(|at| present[*at] == present[matches[0]]),
                "there is a count for each of several page sizes; say which, as in \"hugepagesz=2M {}\"",
                self.add[first]
            );
            if matches.len() == group().count() && group().zip(&matches).all(|(new, at)| new.is_same(&kept[*at].1)) {
                continue;
            }
            let of_size = ("hugepagesz".to_owned(), identity.1.clone());
            let size_at = present.iter().position(|one| identity.0 == "hugepages" && *one == of_size);
            let first_size = present.iter().position(|one| is_for_default && one.0 == "hugepagesz");
            let taken = matches.first().copied().or(first_size);
            let (at, place) = match (taken, size_at) {
                (Some(at), _) => (at, kept[at].0),
                (None, Some(at)) => (at + 1, kept[at].0),
                (None, None) => (kept.len(), end),
            };
            matches.iter().rev().for_each(|at| drop(kept.remove(*at)));
            kept.splice(at..at, group().map(|arg| (place, arg.clone())));
        }
        self.order_consoles(kept);
        Ok(())
    }

    pub(crate) fn replacements(&self, old: &[Arg]) -> anyhow::Result<Replacements> {
        let for_kernel = old.iter().position(|arg| arg.text == "--").unwrap_or(old.len());
        // Each with the place of the old argument that it stands for.
        let mut kept: Vec<(usize, Arg)> =
            (0..for_kernel).filter(|at| !self.removes(old, *at)).map(|at| (at, old[at].clone())).collect();
        match self.is_like_grubby {
            true => self.append(&mut kept, for_kernel),
            false => self.replace_in_place(&mut kept, for_kernel)?,
        }
        let mut replacements = vec![Vec::new(); old.len() + 1];
        for (place, arg) in kept.into_iter().chain(old.iter().cloned().enumerate().skip(for_kernel)) {
            replacements[place].push(arg);
        }
        Ok(replacements)
    }

    pub fn apply(&self, old: &[Arg]) -> anyhow::Result<Vec<Arg>> {
        self.replacements(old).map(|replacements| replacements.concat())
    }

    /// Whether `new` is `old` edited. What is added may stand elsewhere, as it does when it goes into a variable.
    pub(crate) fn is_done(&self, old: &[Arg], new: &[Arg]) -> bool {
        let others = |args: &[Arg]| Vec::from_iter(args.iter().filter(|arg| !self.add.contains(arg)).cloned());
        self.apply(old).is_ok_and(|wanted| wanted.len() == new.len() && others(&wanted) == others(new))
            && self.apply(new).is_ok_and(|again| again == new)
    }
}

/// How one list of arguments becomes another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Difference {
    pub added: Vec<Arg>,
    pub removed: Vec<Arg>,
    /// Values of one key come in another order, which can change their meaning.
    pub reordered: bool,
    /// What only the boot will tell, and may account for some of `removed`.
    pub open: Vec<Arg>,
}

impl Difference {
    pub fn between(from: &[Arg], to: &[Arg]) -> Difference {
        let (open, to): (Vec<Arg>, Vec<Arg>) = to.iter().cloned().partition(|arg| arg.is_open);
        let from: Vec<Arg> = from.iter().filter(|arg| !arg.is_open).cloned().collect();
        let (mut removed, mut added) = (from.clone(), Vec::new());
        for arg in &to {
            match removed.iter().position(|other| other == arg) {
                Some(at) => drop(removed.remove(at)),
                None => added.push(arg.clone()),
            }
        }
        let by_key = |mut args: Vec<Arg>| {
            args.sort_by_cached_key(|arg| arg.key().replace("hugepagesz", "hugepages"));
            args
        };
        let reordered = added.is_empty() && removed.is_empty() && by_key(from) != by_key(to);
        Difference { added, removed, reordered, open }
    }

    pub fn is_none(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && !self.reordered
    }
}
