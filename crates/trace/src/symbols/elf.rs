//! The functions of an ELF file.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use lzma_rust2::XzReader;
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{Architecture, Endianness, FileKind, Object, ObjectSection, ObjectSegment, ReadRef, StringTable, elf};

/// Symbols can share a name, or its end, so a small file could stand for any amount of text.
const MOST_SHARING: usize = 100;
const MOST_UNPACKED_BYTES: usize = 64 << 20;
const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".gopclntab"];
/// A program that has or wants one of these unwinds or switches stacks.
const STACK_WALKERS: [&str; 6] = [
    "__gxx_personality_v0",
    "__cxa_throw",
    "rust_eh_personality",
    "swapcontext",
    "jump_fcontext",
    "__gnat_personality_v0",
];

/// A symbol of type FUNC or IFUNC, at the address that it was linked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// As the file has it, less any version.
    pub symbol: String,
    pub address: u64,
    pub bytes: u64,
    /// An IFUNC: this code only chooses the real function.
    pub is_ifunc: bool,
}

/// The contents of a section, with the addresses that it was linked for.
pub struct Section {
    pub addresses: Range<u64>,
    pub bytes: Vec<u8>,
}

/// What probing and unwinding need of a program or a library.
#[derive(Default)]
pub struct Elf {
    /// By address. Of several names for one address, the plainest is the last.
    pub functions: Vec<Function>,
    /// Ranges of the file, each with the address at which it is meant to be.
    segments: Vec<(Range<u64>, u64)>,
    pub is_x86_64: bool,
    pub is_go: bool,
    pub walks_stacks: bool,
    /// Without it, only exported functions have names.
    pub has_symbol_table: bool,
    pub(super) build_id: Option<Vec<u8>>,
    /// The debug file's name and checksum.
    pub(super) debug_link: Option<(Vec<u8>, u32)>,
    /// `.eh_frame` and `.eh_frame_hdr`, if they were asked for.
    pub unwind_tables: [Option<Section>; 2],
}

/// Names come from other people's processes, and opening a pipe would block.
pub fn open_regular(path: &Path) -> std::io::Result<File> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    systoll_linux::noclobber::register_input(&file.metadata()?);
    Ok(file)
}

/// Fedora and its kin keep the names of local functions in the file itself, as a small ELF file packed by xz.
fn unpack(packed: &[u8]) -> Option<Elf> {
    let mut unpacked = Vec::new();
    let room_kib = 2 * (MOST_UNPACKED_BYTES >> 10) as u32;
    let count = XzReader::new_mem_limit(packed, false, room_kib)
        .take(MOST_UNPACKED_BYTES as u64 + 1)
        .read_to_end(&mut unpacked);
    let unpacked = count.is_ok_and(|count| count <= MOST_UNPACKED_BYTES).then_some(&unpacked[..])?;
    // One that held itself would never end.
    memchr::memmem::find(unpacked, b".gnu_debugdata").is_none().then(|| Elf::parse(unpacked, false).ok())?
}

impl Elf {
    fn parse_as<'a, Header: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'a>,
        unwind_tables: bool,
    ) -> anyhow::Result<Elf> {
        let file = ElfFile::<Header, _>::parse(data)?;
        let section = |name: &str| {
            let section = file.section_by_name(name)?;
            let addresses = section.address()..section.address().checked_add(section.size())?;
            Some(Section { addresses, bytes: section.data().ok()?.to_vec() })
        };
        let segment = |(offset, bytes): (u64, u64), address| (offset..offset.saturating_add(bytes), address);
        let mut elf = Elf {
            segments: file.segments().map(|one| segment(one.file_range(), one.address())).collect(),
            is_x86_64: file.architecture() == Architecture::X86_64,
            is_go: GO_SECTIONS.iter().any(|name| file.section_by_name(name).is_some()),
            has_symbol_table: !file.elf_symbol_table().is_empty(),
            build_id: file.build_id().ok().flatten().map(<[u8]>::to_vec),
            debug_link: file.gnu_debuglink().ok().flatten().map(|(name, sum)| (name.to_vec(), sum)),
            unwind_tables: [".eh_frame", ".eh_frame_hdr"].map(|name| unwind_tables.then(|| section(name)).flatten()),
            ..Elf::default()
        };
        let endian = file.endian();
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()].into_iter().filter(|t| !t.is_empty()) {
            // All at once, and not by a read for each name.
            let strings = file.elf_section_table().section(table.string_section())?.data(endian, data)?;
            let mut named_bytes = 0;
            for symbol in table.iter() {
                let name = symbol.name(endian, StringTable::new(strings, 0, strings.len() as u64)).unwrap_or_default();
                named_bytes += name.len();
                ensure!(
                    named_bytes <= MOST_SHARING * strings.len(),
                    "its symbols' names are more than {MOST_SHARING} times their table, which is systoll's limit"
                );
                let name = String::from_utf8_lossy(name.split(|byte| *byte == b'@').next().unwrap_or_default());
                elf.walks_stacks |= STACK_WALKERS.contains(&&*name);
                let is_ifunc = symbol.st_type() == elf::STT_GNU_IFUNC;
                if (is_ifunc || symbol.st_type() == elf::STT_FUNC) && !symbol.is_undefined(endian) && !name.is_empty() {
                    let (address, bytes) = (symbol.st_value(endian).into(), symbol.st_size(endian).into());
                    elf.functions.push(Function { symbol: name.into_owned(), address, bytes, is_ifunc });
                }
            }
        }
        let packed = section(".gnu_debugdata").and_then(|packed| unpack(&packed.bytes));
        elf.add(packed.unwrap_or_default());
        Ok(elf)
    }

    pub fn parse<'a>(data: impl ReadRef<'a>, unwind_tables: bool) -> anyhow::Result<Elf> {
        match FileKind::parse(data) {
            Ok(FileKind::Elf64) => Elf::parse_as::<elf::FileHeader64<Endianness>>(data, unwind_tables),
            Ok(FileKind::Elf32) => Elf::parse_as::<elf::FileHeader32<Endianness>>(data, unwind_tables),
            _ if data.read_bytes_at(0, 2) == Ok(b"#!") => bail!("it is a script; name its interpreter"),
            _ => bail!("it is not an ELF program or library"),
        }
        .context("it is a damaged ELF file")
    }

    pub(super) fn add(&mut self, more: Elf) {
        self.has_symbol_table |= more.has_symbol_table;
        self.walks_stacks |= more.walks_stacks;
        self.functions.extend(more.functions);
        fn rank(one: &Function) -> impl Ord {
            let underscores = one.symbol.bytes().take_while(|byte| *byte == b'_').count();
            (one.address, one.bytes > 0, std::cmp::Reverse((underscores, one.symbol.len(), &one.symbol)))
        }
        self.functions.sort_by(|a, b| rank(a).cmp(&rank(b)));
        self.functions.dedup();
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|segment| segment.0.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|(range, start)| {
            range.start.checked_add(address.checked_sub(*start)?).filter(|offset| range.contains(offset))
        })
    }

    /// Code that follows a function's end belongs to one whose name was stripped, and gets none.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let function = self.functions[..self.functions.partition_point(|one| one.address <= address)].last()?;
        (address - function.address < function.bytes.max(1)).then_some(function)
    }
}
