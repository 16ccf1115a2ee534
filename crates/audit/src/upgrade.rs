//! `audit diff` of one set on two targets.

use std::path::PathBuf;

use anyhow::ensure;
use systoll_guest::Guest;
use systoll_host::loading::{self, Tolerate};
use systoll_host::{Host, input};
use systoll_referee::upgrade::confirm;
use systoll_rules::abi::spelling::check_is_modelled;
use systoll_rules::guard::Level;
use systoll_rules::meaning::Meaning;
use systoll_rules::target::{Platform, Target};
use systoll_rules::upgrade::Upgrade;
use systoll_rules::upgrade::port::port;
use systoll_text::Messages;

use crate::diff::{Diff, Refusals};

/// Makes the guest for a side, 0 or 1, and its target.
pub type GuestFor<'a> = &'a dyn Fn(usize, &Target) -> anyhow::Result<Guest>;

/// The arguments of `audit diff` with `--to-` flags.
pub struct Request<'a> {
    pub rules: PathBuf,
    pub keep_going: bool,
    /// Only its architecture, kernel and auditctl count, and only where they are named or saved.
    pub to: Host,
    pub guests: Option<GuestFor<'a>>,
}

impl Request<'_> {
    /// The files and the accounts stay as they are.
    fn new_target(&self, from: &Target) -> anyhow::Result<Target> {
        let saved = self.to.saved.as_ref().map(|saved| saved.target()).transpose()?;
        let same_files = |saved: Target| Target { facts: from.facts.clone(), has_gawk: from.has_gawk, ..saved };
        self.to.as_told(saved.map_or_else(|| from.clone(), same_files))
    }

    pub fn run(&self, host: &Host, messages: &dyn Messages) -> anyhow::Result<Diff> {
        let (sources, from) = input::read_sets(std::slice::from_ref(&self.rules), host)?;
        let mut to = self.new_target(&from)?;
        host.learn_paths(&mut to, &sources[0]);
        let from = Target { facts: to.facts.clone(), ..from };
        [&from, &to].iter().try_for_each(|target| check_is_modelled(target.auditctl)).map_err(anyhow::Error::msg)?;
        ensure!(
            from.auditctl.is_some() || to.auditctl.is_none(),
            "the target's auditctl is unknown, so there is none to go from; name it with --auditctl"
        );
        ensure!(
            from.kernel.is_some() || to.kernel.is_none(),
            "the target's kernel is unknown, so there is none to go from; name it with --kernel"
        );
        loading::warn_of_refusals(
            &loading::load_whole(&sources, &from, self.keep_going, Tolerate::Absence)?[0],
            messages,
        );

        let upgrade = Upgrade { source: &sources[0], keep_going: self.keep_going, targets: [&from, &to] };
        let (proof, [before, after]) = (upgrade.compare(), upgrade.loads());
        let guests = self.guests.filter(|_| !proof.differences.is_empty()).map(|guest| {
            let (a, b) = (guest(0, &from)?, guest(1, &to)?);
            anyhow::Ok(confirm(upgrade, &proof, [&a, &b], &|done, total| messages.progress("probing", done, total))?)
        });
        let stop = after.stop().filter(|_| after.always_stops()).map(|stop| {
            let line = stop.diagnostic.line.place();
            format!(
                "On B, auditctl stops at {line}, and nothing after it loads. --keep-going shows what `-i` would leave."
            )
        });
        let is_moved = from.machine != to.machine;
        let mut assumptions = vec![
            "the loader reads rules as each auditctl does".to_owned(),
            "perm matches the calls that it does on each kernel".to_owned(),
            "the files and the accounts stay as they are".to_owned(),
        ];
        assumptions.extend(
            is_moved.then(|| {
                "a number in a test of an argument, other than open's flags, means the same on both".to_owned()
            }),
        );
        for target in [&from, &to].into_iter().filter(|_| from.kernel != to.kernel || is_moved) {
            let as_run = target.kernel.zip(target.known_kernel().as_run()).filter(|(named, run)| named != run);
            assumptions.extend(as_run.map(|(named, run)| format!("Linux {named} on {} is {run}", target.machine)));
        }
        Ok(Diff {
            meaning: Meaning::from(&proof),
            covers: None,
            target: Platform::from(&from),
            to: Some(Platform::from(&to)),
            ported: is_moved.then(|| port(upgrade)),
            guests: guests.transpose()?,
            guard: Level::None,
            refused: Refusals { a: before.refusals.clone(), b: after.refusals.clone() },
            assumptions,
            notes: Vec::from_iter(stop),
        })
    }
}
