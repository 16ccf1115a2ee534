//! Remembering which patches a part of the checks has passed with: beside the cached builds, and
//! also in `kernel/passed`, so that a machine with no cache need not build kernels for patches that have not changed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sha2::{Digest, Sha256};

use crate::Part;

pub struct Mark {
    /// The list in the cache, and the one in the checkout.
    lists: [PathBuf; 2],
    part: String,
    /// Of the patches and the configuration. Commit messages are left out.
    digest: String,
}

impl Mark {
    pub fn of(part: Part) -> anyhow::Result<Mark> {
        let kernel = Path::new(env!("CARGO_MANIFEST_DIR")).join("kernel");
        let mut inputs = Sha256::new();
        for folder in [if part == Part::Published { "6.1" } else { "6.12" }, "config"] {
            let mut files: Vec<PathBuf> =
                fs::read_dir(kernel.join(folder))?.flatten().map(|file| file.path()).collect();
            files.sort();
            for file in files {
                let text = fs::read_to_string(file)?;
                inputs.update(&text[text.find("\ndiff --git ").unwrap_or(0)..]);
            }
        }
        let cache = systoll_guest::cache().context("there is no cache; set SYSTOLL_CACHE")?.join("linux");
        fs::create_dir_all(&cache)?;
        Ok(Mark {
            lists: [cache, kernel].map(|folder| folder.join("passed")),
            part: format!("{part:?}").to_lowercase(),
            digest: hex::encode(inputs.finalize()),
        })
    }

    fn line(&self) -> String {
        format!("{} {}", self.part, self.digest)
    }

    pub fn is_set(&self) -> bool {
        self.lists.iter().any(|list| fs::read_to_string(list).is_ok_and(|text| text.contains(&self.line())))
    }

    pub fn record(&self, is_met: bool) -> io::Result<()> {
        for list in &self.lists {
            let old = fs::read_to_string(list).unwrap_or_default();
            let others = old.lines().filter(|line| line.split(' ').next() != Some(&self.part)).map(str::to_owned);
            let mut lines: Vec<String> = others.chain(is_met.then(|| self.line())).map(|line| line + "\n").collect();
            lines.sort();
            fs::write(list, lines.concat())?;
        }
        Ok(())
    }
}
