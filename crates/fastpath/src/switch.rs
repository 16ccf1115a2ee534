//! `fastpath on` and `off`.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use systoll_host::Host;
use systoll_linux::audit::Client;
use systoll_linux::livepatch::{self, FastPathState};
use systoll_linux::process;
use systoll_store::Printed;
use systoll_text::{first_few, printable};

use crate::module::{self, Module};
use crate::status;

/// `AUDIT_USYS_CONFIG`.
const RECORD_TYPE: u16 = 1111;
/// For an undo, and for the module to come free once no task is in it.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
const TAINT: &str = "It TAINTS the kernel until the next boot, even if it is turned off again: K for a live patch, O for a module from \
    outside the tree, and E if no trusted key has signed it. A vendor may then ask you to reproduce a fault without it, or decline support.";
const SIGNING: &str = "this kernel loads only modules with a trusted signature; build it with --sign-key and --sign-cert, \
    and enrol the certificate with mokutil";

/// The result of `fastpath on` and `off`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Switched {
    /// Afterwards.
    pub state: FastPathState,
    /// False in a dry run, and where there was nothing to do.
    pub changed: bool,
    /// What is done, or in a dry run would be. Null if there is nothing to do.
    pub notice: Option<String>,
}

impl Printed for Switched {
    const KIND: &str = "fastpath-switch";
}

/// How a change is made.
pub struct Switch<'a> {
    pub dry_run: bool,
    /// For every task to go over.
    pub patience: Duration,
    /// It is given the notice, and fails unless the user agrees.
    pub consent: &'a dyn Fn(&str) -> anyhow::Result<()>,
}

fn state() -> FastPathState {
    Host::this_machine().fast_path().unwrap_or(FastPathState::Off)
}

fn refusal(error: io::Error) -> anyhow::Error {
    let cause = match Errno::from_io_error(&error) {
        Some(Errno::MEDIUMTYPE | Errno::NOEXEC) => "it was built for another kernel; run `systoll fastpath build`",
        Some(Errno::BUSY) => "audit's functions are patched or traced already, or another live patch is in transition",
        Some(Errno::NOENT | Errno::INVAL) => {
            "a function that it needs is inlined or missing in this kernel, or the file is damaged"
        }
        Some(Errno::KEYREJECTED | Errno::NOKEY | Errno::BADMSG) => SIGNING,
        Some(Errno::PERM | Errno::ACCESS) => "this process may not load modules, or the kernel is locked down",
        _ => return anyhow!("the kernel refused the module: {error}; dmesg may say more"),
    };
    anyhow!("the kernel refused the module: {cause}; dmesg may say more")
}

fn lagging(to_patched: bool) -> String {
    printable(&Vec::from_iter(first_few(livepatch::lagging_tasks(to_patched).into_iter(), 5)).join(", "))
}

impl Switch<'_> {
    /// Asks, makes the change, and writes its record whether or not it worked.
    fn make(
        &self,
        operation: &str,
        notice: String,
        change: impl FnOnce(&dyn Fn() -> bool) -> anyhow::Result<()>,
    ) -> anyhow::Result<Switched> {
        if !self.dry_run {
            ensure!(
                rustix::process::geteuid().is_root(),
                "nothing was changed; only root can turn the fast path {operation}"
            );
            let audit = Client::open().and_then(|audit| audit.status().map(|_| audit));
            let audit = audit.context(
                "nothing was changed, since the change could not be logged: cannot reach the kernel's audit",
            )?;
            (self.consent)(&notice)?;
            let interrupt = process::catch_interrupt();
            let result = change(&|| interrupt.load(Ordering::Relaxed));
            let (version, outcome) = (env!("CARGO_PKG_VERSION"), if result.is_ok() { "success" } else { "failed" });
            let logged =
                audit.log(RECORD_TYPE, &format!("op=systoll-fastpath-{operation} version={version} res={outcome}"));
            result.and(
                logged.with_context(|| {
                    format!("the fast path is {operation}, but its audit record could not be written")
                }),
            )?;
        }
        Ok(Switched { state: state(), changed: !self.dry_run, notice: Some(notice) })
    }

    fn take_back(&self, patience: Duration, gives_up: &dyn Fn() -> bool) -> anyhow::Result<()> {
        livepatch::disable().context("cannot disable the live patch; another one may be in transition")?;
        ensure!(
            livepatch::wait_for_transition(patience, gives_up),
            "the fast path is still turning off, since these tasks have not left it: {}. \
             Records are written as before; run `systoll fastpath off` again later",
            lagging(false)
        );
        livepatch::unload(LEAST_PATIENCE).context("the fast path is off, but its module cannot be unloaded")
    }

    fn bring_in(&self, module: &Module, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
        if livepatch::is_loaded("/".as_ref()) {
            self.take_back(self.patience, is_interrupted)?;
        }
        livepatch::load(&module.file).map_err(refusal)?;
        let fault = match livepatch::wait_for_transition(self.patience, is_interrupted) {
            false if is_interrupted() => "it was interrupted".to_owned(),
            false => format!("the transition stalled on these tasks: {}", lagging(true)),
            true if state() != FastPathState::On => format!("the module has loaded, and the fast path is {}", state()),
            true => return Ok(()),
        };
        self.take_back(self.patience.max(LEAST_PATIENCE), &|| false).context(fault.clone())?;
        bail!("{fault}. It has been undone, and the module is unloaded")
    }

    pub fn on(&self, module: Option<&Path>) -> anyhow::Result<Switched> {
        let (host, release) = (Host::this_machine(), systoll_linux::uname().0);
        if state() == FastPathState::On {
            return Ok(Switched { state: FastPathState::On, changed: false, notice: None });
        }
        let obstacles = status::obstacles(&host.root(), &host.target()?);
        ensure!(obstacles.is_empty(), "the fast path cannot be turned on here.\n{}", obstacles.join("\n"));
        let path = module.map(Path::to_owned).or_else(|| module::find(&host.root(), &release).map(Into::into));
        let path = path.with_context(|| {
            format!("no module has been built for {release}; run `systoll fastpath build`, or name one with --module")
        })?;
        let module = Module::open(&path, &release)?;
        ensure!(!(module.is_unsigned && status::needs_signature(&host.root())), SIGNING);
        let name = printable(&path.to_string_lossy());
        let notice = format!(
            "This loads {name} as a live patch of the running kernel. No rule and no record changes.\n{TAINT}\n"
        );
        self.make("on", notice, |is_interrupted| self.bring_in(&module, is_interrupted))
    }

    pub fn off(&self) -> anyhow::Result<Switched> {
        if !livepatch::is_loaded("/".as_ref()) {
            return Ok(Switched { state: FastPathState::Off, changed: false, notice: None });
        }
        let notice =
            "This takes the live patch back and unloads its module. Every call then walks the audit rules again.\n";
        self.make("off", notice.to_owned(), |is_interrupted| self.take_back(self.patience, is_interrupted))
    }
}
