//! A built module's file.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use systoll_linux::files::Root;
use systoll_linux::livepatch::MODULE;
use systoll_text::printable;

const MOST_BYTES: u64 = 16 << 20;
const SIGNATURE_END: &[u8] = b"~Module signature appended~\n";
/// Where `fastpath build` puts it, and where DKMS does on Debian and on Red Hat.
const FOLDERS: [&str; 3] = ["/var/lib/systoll/fastpath/{}", "/lib/modules/{}/updates/dkms", "/lib/modules/{}/extra"];
/// Each with the program that unpacks it.
const COMPRESSED: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

pub fn default_place(release: &str) -> PathBuf {
    format!("{}/{MODULE}.ko", FOLDERS[0].replace("{}", release)).into()
}

/// The newest of those that have been built for a release.
pub fn find(root: &Root, release: &str) -> Option<String> {
    let plain = FOLDERS.map(|folder| format!("{}/{MODULE}.ko", folder.replace("{}", release)));
    let packed = plain.iter().flat_map(|path| COMPRESSED.map(|(end, _)| format!("{path}.{end}")));
    let with_time = |path: String| {
        Some((root.look_up(&path, true).ok().filter(|(_, found)| found.is_file())?.1.modified().ok()?, path))
    };
    plain.iter().cloned().chain(packed).filter_map(with_time).max().map(|(_, path)| path)
}

/// DKMS compresses a module where the distribution does.
fn unpacked(file: File, path: &Path) -> anyhow::Result<File> {
    let Some((_, program)) = COMPRESSED.iter().find(|(end, _)| path.extension() == Some(end.as_ref())) else {
        return Ok(file);
    };
    let mut copy = tempfile::tempfile()?;
    let output = Command::new(program)
        .arg("-dc")
        .stdin(file)
        .stdout(copy.try_clone()?)
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    copy.rewind()?;
    Ok(copy)
}

/// An open file, so that what was checked is what is loaded.
pub struct Module {
    pub file: File,
    pub is_unsigned: bool,
}

impl Module {
    pub fn open(path: &Path, release: &str) -> anyhow::Result<Module> {
        let (name, mut bytes) = (printable(&path.to_string_lossy()), Vec::new());
        let unreadable = || format!("cannot read {name}");
        ensure!(path.metadata().with_context(unreadable)?.is_file(), "{name} is not a file");
        let mut file =
            File::open(path).map_err(Into::into).and_then(|file| unpacked(file, path)).with_context(unreadable)?;
        (&file).take(MOST_BYTES).read_to_end(&mut bytes).and_then(|_| file.rewind()).with_context(unreadable)?;
        let info = |key: &str| {
            let at = memchr::memmem::find(&bytes, format!("\0{key}=").as_bytes())? + key.len() + 2;
            Some(String::from_utf8_lossy(bytes[at..].split(|byte| b"\0 ".contains(byte)).next()?).into_owned())
        };
        ensure!(
            info("name").as_deref() == Some(MODULE),
            "{name} is not the fast path's module; `systoll fastpath build` makes it"
        );
        let built_for = printable(&info("vermagic").unwrap_or_default());
        ensure!(
            built_for == release,
            "{name} is built for Linux {built_for}, and this is {release}; run `systoll fastpath build`"
        );
        Ok(Module { file, is_unsigned: !bytes.ends_with(SIGNATURE_END) })
    }
}
