//! The room that this machine has for its log.

use std::path::Path;

use anyhow::Context;
use systoll_host::{Host, installed};
use systoll_linux::{bounded, files};
use systoll_log::Space;
use systoll_log::result::Storage;

/// `None` without auditd's settings, which only root may read.
pub fn storage(host: &Host) -> anyhow::Result<Option<Storage>> {
    let Some(conf) = installed::auditd_conf(&host.root())? else { return Ok(None) };
    let (folder, log) = conf.log_file().rsplit_once('/').context("log_file in auditd.conf has no folder")?;
    let folder = Path::new("/").join(folder);
    let bytes_of = |name: &str| folder.join(name).metadata().map_or(0, |found| found.len());
    let is_rotation = |name: &&str| name.rsplit_once('.').is_some_and(|(of, n)| of == log && n.parse::<u32>().is_ok());
    let names = bounded::names(&folder)?;
    let in_rotations = names.iter().filter_map(|name| name.to_str()).filter(is_rotation).map(bytes_of).sum();
    let (total, free) = files::total_and_free_bytes(&folder)?;
    Storage::of(&conf, Space { total, free, in_log: bytes_of(log), in_rotations })
}
