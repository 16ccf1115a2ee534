//! `fastpath build`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_headers::Mode;
use systoll_linux::files::Root;
use systoll_store::Printed;

use crate::{module, source};

/// The result of `fastpath build`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Built {
    pub release: String,
    pub module: String,
    pub is_signed: bool,
}

impl Printed for Built {
    const KIND: &str = "fastpath-build";
}

/// For which kernel the module is built, and what becomes of it.
pub struct Request<'a> {
    pub release: Option<&'a str>,
    pub output: Option<&'a Path>,
    /// The private key, and its certificate.
    pub signer: Option<[&'a Path; 2]>,
}

fn run(command: &mut Command, what: &str) -> anyhow::Result<()> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot {what}"))?;
    ensure!(output.status.success(), "cannot {what}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// A file with the kernel's BTF in it.
fn kernel_of(release: &str, tree: &str) -> anyhow::Result<String> {
    let running = (systoll_linux::uname().0 == release).then(|| "/sys/kernel/btf/vmlinux".to_owned());
    let others =
        [format!("{tree}/vmlinux"), format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    let found = running.into_iter().chain(others).find(|path| Path::new(path).exists());
    found.ok_or_else(|| anyhow!("there is no /boot/vmlinuz-{release} to take the kernel's BTF from"))
}

impl Request<'_> {
    pub fn run(&self) -> anyhow::Result<Built> {
        let headers = systoll_headers::check(&Root("/".into()), self.release, Mode::Check)?;
        let (install, release) = (headers.install(), headers.release);
        let Some(tree) = headers.tree.filter(|_| headers.can_build) else {
            let problems = headers
                .findings
                .iter()
                .filter(|finding| finding.is_fatal)
                .map(|finding| format!("\n{}", finding.message));
            let fix = install.map(|install| format!("\nRun: {install}"));
            bail!("no module can be built for {release}:{}", problems.chain(fix).collect::<String>());
        };
        let output = self.output.map_or_else(|| module::default_place(&release), Path::to_owned);
        if let Some(folder) = output.parent().filter(|_| self.output.is_none()) {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.with_context(|| format!("cannot make {}; run as root, or name a file with -o", folder.display()))?;
        }
        systoll_store::check_writable(&output)?;
        for file in self.signer.iter().flatten() {
            systoll_linux::noclobber::register_input(
                &file.metadata().with_context(|| format!("cannot read {}", file.display()))?,
            );
        }

        let (kernel, work) =
            (kernel_of(&release, &tree)?, tempfile::tempdir().context("cannot make a temporary folder")?);
        let module = work.path().join("module.ko");
        source::write_to(work.path()).context("cannot write the module's source")?;
        run(
            Command::new("bash").arg(work.path().join("build")).args([&tree, &kernel]).arg(&module),
            "build the module",
        )?;
        if let Some(signer) = self.signer {
            run(
                Command::new(format!("{tree}/scripts/sign-file")).arg("sha256").args(signer).arg(&module),
                "sign the module",
            )?;
        }
        systoll_store::write(&output, fs::File::open(&module)?)?;
        Ok(Built { release, module: output.to_string_lossy().into_owned(), is_signed: self.signer.is_some() })
    }
}
