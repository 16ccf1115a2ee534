//! Several files in one input. A line `== NAME` starts a file, and `== NAME -> TARGET` is a symbolic link.

use std::fs;
use std::path::{Component, Path};

use systoll_linux::files::Root;
use systoll_rules::source::File;

/// What comes before the first name is a file without one.
pub fn files(input: &[u8]) -> Vec<File> {
    let mut files = vec![File { name: String::new(), bytes: Vec::new() }];
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        match (line.strip_prefix(b"== "), files.last_mut()) {
            (None, Some(file)) => file.bytes.extend(line),
            (name, _) => {
                let name = String::from_utf8_lossy(name.unwrap_or_default().trim_ascii_end());
                files.push(File { name: name.replace("\\n", "\n"), bytes: Vec::new() });
            }
        }
    }
    files
}

pub fn text(files: &[File], name: &str) -> String {
    let file = files.iter().find(|file| file.name == name);
    file.map(|file| String::from_utf8_lossy(&file.bytes).into_owned()).unwrap_or_default()
}

/// A scratch folder that stands for a machine.
pub struct Scratch {
    pub root: Root,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub fn of(files: &[File]) -> Scratch {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch { root: Root(folder.path().canonicalize().unwrap()), _folder: folder };
        for File { name, bytes } in files {
            let _ = match name.split_once(" -> ") {
                Some((name, target)) => scratch.put(name, |place| std::os::unix::fs::symlink(target, place)),
                None => scratch.put(name, |place| fs::write(place, bytes)),
            };
        }
        scratch
    }

    /// `None` unless it is made. It never goes through a link or `..`, so no input reaches out of the folder.
    pub fn put(&self, path: &str, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Option<()> {
        let mut place = self.root.0.clone();
        for part in Path::new(path.strip_prefix('/')?).components() {
            let Component::Normal(name) = part else { return None };
            let _ = fs::create_dir(&place);
            place.push(name);
            (!place.is_symlink()).then_some(())?;
        }
        make(&place).ok()
    }
}
