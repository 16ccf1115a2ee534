//! What the dynamic loader would map for a program. The program may be another machine's, so nothing is run.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, elf};
use systoll_linux::files::Root;
use systoll_rules::abi::Machine;

use crate::Error;

/// Below a tree's root, beside the two of Debian's that are named for the machine. The last two are those of a build.
const FOLDERS: [&str; 8] =
    ["lib64", "usr/lib64", "lib", "usr/lib", "usr/local/lib", "usr/local/lib64", "lib/.libs", "auparse/.libs"];
/// An older C library loads this one by itself to read /etc/passwd.
const NSS_FILES: &str = "libnss_files.so.2";

/// What one ELF file asks for.
pub struct Needs {
    pub machine: Option<Machine>,
    loader: Option<String>,
    libraries: Vec<String>,
    /// Its RUNPATH.
    folders: Vec<String>,
}

impl Needs {
    /// `None` if it is no 64-bit ELF file.
    pub fn of(bytes: &[u8]) -> Option<Needs> {
        let header = elf::FileHeader64::<Endianness>::parse(bytes).ok()?;
        let (endian, text) = (header.endian().ok()?, |name| String::from_utf8_lossy(name).into_owned());
        let mut segments = header.program_headers(endian, bytes).ok()?.iter();
        let mut needs = Needs {
            machine: [(elf::EM_X86_64, Machine::X86_64), (elf::EM_AARCH64, Machine::Aarch64)]
                .into_iter()
                .find_map(|(number, machine)| (number == header.e_machine(endian)).then_some(machine)),
            loader: segments.find_map(|segment| segment.interpreter(endian, bytes).ok()?).map(text),
            libraries: Vec::new(),
            folders: Vec::new(),
        };
        let sections = header.sections(endian, bytes).ok()?;
        let Some((entries, strings)) = sections.dynamic(endian, bytes).ok()? else { return Some(needs) };
        let strings = sections.strings(endian, bytes, strings).ok()?;
        for entry in entries {
            let value = || entry.string(endian, strings).ok().map(text);
            match entry.tag32(endian) {
                Some(elf::DT_NEEDED) => needs.libraries.push(value()?),
                Some(elf::DT_RUNPATH | elf::DT_RPATH) => needs.folders.extend(value()?.split(':').map(str::to_owned)),
                _ => {}
            }
        }
        Some(needs)
    }
}

/// The files that a program needs in order to start.
#[derive(Default)]
pub struct Linkage {
    /// The path by which the program names it, and the file.
    pub loader: Option<(String, Vec<u8>)>,
    pub libraries: BTreeMap<String, Vec<u8>>,
}

/// A program that was unpacked or built, and not installed, takes from its own tree whatever that has.
struct Search {
    machine: Option<Machine>,
    /// Each a root, inside which links are followed, and a folder of it.
    places: Vec<(Root, String)>,
}

impl Search {
    fn new(program: &Path, needs: &Needs) -> Search {
        let trees = program.ancestors().skip(2).take(2).filter(|tree| !["/", "/usr"].map(Path::new).contains(tree));
        let named = ["lib", "usr/lib"].map(|lib| format!("{lib}/{}-linux-gnu", needs.machine.unwrap_or_default()));
        let folders = || named.iter().cloned().chain(FOLDERS.map(str::to_owned));
        let in_tree = |tree: &Path| Vec::from_iter(folders().map(|folder| (Root(tree.to_owned()), folder)));
        let origin = program.parent().unwrap_or(program).to_string_lossy();
        let own = needs.folders.iter().map(|folder| (Root("/".into()), folder.replace("$ORIGIN", &origin)));
        // The root of a tree stands for its /usr, in which an absolute link would lead astray.
        let trees = trees.filter(|tree| !tree.ends_with("usr")).flat_map(in_tree);
        Search { machine: needs.machine, places: trees.chain(own).chain(in_tree("/".as_ref())).collect() }
    }

    /// With the position of its place.
    fn find(&self, name: &str, first_place: usize) -> Option<(usize, Vec<u8>, Needs)> {
        self.places.iter().enumerate().skip(first_place).find_map(|(place, (root, folder))| {
            let (path, _) = root.look_up(&format!("/{folder}/{name}"), true).ok().filter(|found| found.1.is_file())?;
            let bytes = fs::read(path).ok()?;
            Needs::of(&bytes).filter(|needs| needs.machine == self.machine).map(|needs| (place, bytes, needs))
        })
    }
}

impl Linkage {
    pub fn of(program: &Path, bytes: &[u8]) -> Result<Linkage, Error> {
        let Some(needs) = Needs::of(bytes) else { return Ok(Linkage::default()) };
        let search = Search::new(&fs::canonicalize(program).unwrap_or_else(|_| PathBuf::from(program)), &needs);
        let missing = |name: &str| Error::Host(format!("{} needs {name}, which was not found", program.display()));
        let loader_name = needs.loader.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let (mut linkage, mut wanted, mut place_of_libc) = (Linkage::default(), needs.libraries, 0);
        while let Some(name) = wanted.pop() {
            if name == loader_name || linkage.libraries.contains_key(&name) {
                continue;
            }
            let (place, bytes, more) = search.find(&name, 0).ok_or_else(|| missing(&name))?;
            if name == "libc.so.6" {
                place_of_libc = place;
                wanted.extend(
                    search.find(NSS_FILES, place).filter(|found| found.0 == place).map(|_| NSS_FILES.to_owned()),
                );
            }
            wanted.extend(more.libraries);
            linkage.libraries.insert(name, bytes);
        }
        if let Some(path) = &needs.loader {
            // A loader works only with the C library that it was built with.
            let beside_libc = search.find(loader_name, place_of_libc).map(|found| found.1);
            linkage.loader =
                Some((path.clone(), beside_libc.or_else(|| fs::read(path).ok()).ok_or_else(|| missing(path))?));
        }
        Ok(linkage)
    }
}
