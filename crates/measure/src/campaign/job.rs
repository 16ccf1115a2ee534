//! One boot of a campaign in a guest: both sides of it.

use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_guest::{Clock, Error, Guest, inside};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::audit::{Client, Setting};
use systoll_rules::rule::Rule;
use systoll_rules::wire;

use crate::bench::Plan;
use crate::results::{Method, Run};

pub const ROLE: &str = "bench";
const ROOT: &str = "/stage";

/// Rules to load at each boot, and the files that they name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rules {
    scratch_root: ScratchRoot,
    encoded: Vec<Vec<u8>>,
}

impl Rules {
    /// The rules come highest priority first, as loaded on that scratch root.
    pub fn new<'a>(rules: impl Iterator<Item = &'a Rule>, scratch_root: &ScratchRoot) -> Rules {
        Rules {
            scratch_root: scratch_root.clone(),
            encoded: rules.filter_map(|rule| wire::encode(&ScratchRoot::moved_under(rule, ROOT))).collect(),
        }
    }

    pub fn sha256(&self) -> String {
        systoll_store::sha256(&self.encoded.concat())
    }

    /// A rule that this kernel refuses is passed over, as under `-i`. The fingerprint says how many are loaded.
    fn load(&self) -> anyhow::Result<()> {
        self.scratch_root.build_in(Path::new(ROOT), b"")?;
        let audit = Client::open().context("this kernel has no audit interface")?;
        let loaded = self.encoded.iter().filter(|rule| audit.add_rule(rule).is_ok()).count();
        anyhow::ensure!(
            loaded > 0 || self.encoded.is_empty(),
            "this kernel refuses every rule; it needs CONFIG_AUDITSYSCALL"
        );
        Ok(audit.set(Setting::Enabled, 1)?)
    }
}

/// What one guest is to do, from its boot to its end.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// With none, the guest only shows that it boots.
    pub plan: Option<Plan>,
    pub method: Method,
    pub rules: Option<Rules>,
}

impl Job {
    pub fn boot(&self, guest: &Guest, command_line: &str) -> Result<Option<Run>, Error> {
        let clock = if self.method == Method::Timed { Clock::Hardware } else { Clock::Instructions };
        // Only a format that names its fields can hold a fingerprint, so the answer travels as JSON.
        let answer: String = guest.run(self, clock, command_line, &|_| {})?;
        serde_json::from_str(&answer).map_err(|error| Error::Job(format!("its answer was damaged: {error}")))
    }

    fn play(&self, host: &inside::HostPort) -> anyhow::Result<String> {
        inside::mount_filesystems().context("cannot mount /proc and /tmp")?;
        self.rules.as_ref().map_or(Ok(()), Rules::load)?;
        host.set_up_is_done();
        let run = self
            .plan
            .as_ref()
            .map(|plan| plan.run_for_campaign(self.method, &|_, _| host.step_is_done()))
            .transpose()?;
        Ok(serde_json::to_string(&run)?)
    }
}

pub(crate) fn serve() -> anyhow::Result<()> {
    Ok(inside::serve(|job: Job, host| job.play(host).map_err(|error| format!("{error:#}")))?)
}
