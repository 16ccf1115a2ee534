//! What our step and the drop-in tell each other through `/run`, and so what this boot has made of the staged bundle.

use std::fs;

use anyhow::Context;
use systoll_linux::files::Root;
use systoll_linux::resolve::make_private_folder;

use crate::files::remove;

pub const RUN_FOLDER: &str = "/run/systoll";
/// The drop-in writes the exit status of our step here when it loads the original rules.
pub const FELL_BACK: &str = "/run/systoll/fell-back";
/// Our step writes why.
const REASON: &str = "/run/systoll/reason";
/// It tells a drop-in of the first release that rules of ours may be loaded, and that one then runs `auditctl -D`.
pub const HAS_LOADED: &str = "/run/systoll/has-loaded";
/// Our step writes it last. An empty file that is run also exits with 0.
pub const IS_DONE: &str = "/run/systoll/done";

fn write(path: &str, text: &str) -> anyhow::Result<()> {
    make_private_folder(RUN_FOLDER.as_ref())
        .and_then(|_| fs::write(path, text))
        .with_context(|| format!("cannot write {path}"))
}

pub fn note_a_load() -> anyhow::Result<()> {
    write(HAS_LOADED, "")
}

pub fn note_done() -> anyhow::Result<()> {
    write(IS_DONE, "")
}

pub fn note_reason(reason: &str) -> anyhow::Result<()> {
    write(REASON, reason)
}

pub fn forget_fall_back() -> anyhow::Result<()> {
    [FELL_BACK, REASON].iter().try_for_each(|path| remove(path.as_ref()).map(drop))
}

/// Why the drop-in last loaded the original rules in this boot, if it has.
pub fn fall_back(root: &Root) -> Option<String> {
    let text = |path: &str| root.read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    Some(match text(FELL_BACK)?.as_str() {
        "0" | "126" | "127" => "the systoll binary was missing, or could not be run".to_owned(),
        "124" | "137" => "systoll ran out of time, or was killed".to_owned(),
        status => text(REASON).unwrap_or_else(|| format!("systoll ended with status {status}")),
    })
}
