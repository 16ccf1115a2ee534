//! `/proc/PID/smaps`, `smaps_rollup` and `maps`. Fields may be missing, unknown or in any order.

use anyhow::{Context, bail, ensure};
use systoll_formats::maps::{Region, number};

use crate::report::Usage;

/// No machine has a petabyte in one mapping, and below this no sum of its figures can overflow.
const MOST_KIB: u64 = 1 << 40;

/// One VMA of `smaps`, with its sizes in bytes.
#[derive(Clone, Debug, Default)]
pub struct Mapping<'a> {
    pub region: Region<'a>,
    pub has_figures: bool,
    pub page_bytes: Option<u64>,
    pub is_hugetlb: bool,
    rss: u64,
    pub pss: Option<u64>,
    private: u64,
    pub anonymous: u64,
    pub swap: u64,
    swap_pss: Option<u64>,
    pub shared_huge: u64,
    pub private_huge: u64,
    transparent_huge: u64,
}

impl Mapping<'_> {
    pub fn is_rollup(&self) -> bool {
        self.region.name == "[rollup]"
    }

    pub fn usage(&self) -> Usage {
        Usage {
            size_bytes: if self.is_rollup() { 0 } else { self.region.end - self.region.start },
            rss_bytes: self.rss,
            pss_bytes: self.pss.unwrap_or(0),
            private_bytes: self.private,
            swap_bytes: self.swap_pss.unwrap_or(self.swap),
            page_tables_bytes: 0,
            huge_bytes: self.shared_huge + self.private_huge,
            transparent_huge_bytes: self.transparent_huge,
        }
    }

    /// None if a field that matters has no usable value.
    fn set(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let bytes = || {
            let digits = value.trim_ascii().strip_suffix(b"kB")?.trim_ascii_end();
            number(digits, 10).filter(|kib| *kib < MOST_KIB).map(|kib| kib << 10)
        };
        match key {
            b"Rss" => (self.rss, self.has_figures) = (bytes()?, true),
            b"Pss" => self.pss = Some(bytes()?),
            b"Private_Clean" | b"Private_Dirty" => self.private = self.private.checked_add(bytes()?)?,
            b"Anonymous" => self.anonymous = bytes()?,
            b"Swap" => self.swap = bytes()?,
            b"SwapPss" => self.swap_pss = Some(bytes()?),
            b"Shared_Hugetlb" => self.shared_huge = bytes()?,
            b"Private_Hugetlb" => self.private_huge = bytes()?,
            b"AnonHugePages" | b"ShmemPmdMapped" | b"FilePmdMapped" => {
                self.transparent_huge = self.transparent_huge.checked_add(bytes()?)?;
            }
            b"KernelPageSize" => self.page_bytes = Some(bytes().filter(|bytes| bytes.is_power_of_two())?),
            b"VmFlags" => self.is_hugetlb = value.split(u8::is_ascii_whitespace).any(|flag| flag == b"ht"),
            _ => {}
        }
        Some(())
    }
}

pub fn parse(text: &[u8]) -> anyhow::Result<Vec<Mapping<'_>>> {
    /// No architecture has a larger base page. Kernels before 3.8 print no VmFlags to tell by.
    const LARGEST_BASE_PAGE: u64 = 256 << 10;
    // Else all of the file would pass for the first mapping's name.
    let first_line = text[..memchr::memchr(b'\n', text).unwrap_or(text.len())].trim_ascii();
    ensure!(
        !first_line.split(|byte| *byte == b'\r').skip(1).any(|line| line.starts_with(b"Rss:")),
        "its lines end in carriage returns alone; convert them: tr '\\r' '\\n'"
    );
    let (mut mappings, mut from) = (Vec::<Mapping>::new(), 0);
    for (index, end) in memchr::memchr_iter(b'\n', text).chain([text.len()]).enumerate() {
        let line = text[from..end].trim_ascii();
        from = end + 1;
        let shown = || format!("line {}: `{}`", index + 1, String::from_utf8_lossy(&line[..line.len().min(80)]));
        let key_end = line.iter().position(|byte| matches!(byte, b':' | b'-' | b' ')).unwrap_or(0);
        match (line.get(key_end), mappings.last_mut()) {
            (None, _) => {}
            (Some(b':'), Some(last)) => last
                .set(&line[..key_end], &line[key_end + 1..])
                .with_context(|| format!("{} should give a size in kB", shown()))?,
            _ => match Region::parse(line) {
                Some(new)
                    if mappings
                        .last()
                        .is_some_and(|last| new.end <= mappings[0].region.end && last.region.start >= new.start) =>
                {
                    bail!("{} starts over at a low address: give the smaps of one process", shown())
                }
                Some(new) => mappings.push(Mapping { region: new, ..Mapping::default() }),
                None => bail!("{} is not a line of smaps, which starts with a range of addresses", shown()),
            },
        }
    }
    for mapping in &mut mappings {
        mapping.is_hugetlb |=
            mapping.page_bytes > Some(LARGEST_BASE_PAGE) && !mapping.region.name.starts_with("/dev/dax");
    }
    Ok(mappings)
}
