//! Sampling a running workload.

use std::time::Duration;

use systoll_trace::scope::Scope;
use systoll_trace::session::Session;

use super::sampler::{self, Sampler};
use super::{Part, Per, Why};

impl Why {
    pub fn of_workload(scope: &Scope, duration: Option<Duration>) -> anyhow::Result<Why> {
        let mut why = Why::blank(scope.to_string(), Per::Second)?;
        let (mut session, [best, other]) = (Session::of(scope).with_remedy("--cgroup misses none"), sampler::sources());
        let mut attach = |source| session.attach(&[source]).map(|recorder| (source, recorder));
        let (source, recorder) = match attach(best).or_else(|_| attach(other)) {
            Ok(attached) => attached,
            Err(error) => return Ok(Why { notes: vec![format!("Nothing was sampled: {error:#}.")], ..why }),
        };
        let mut sampler = Sampler::new(source, Some(scope.clone()));
        let stats = session.record(recorder, duration, &mut sampler)?;
        why.notes = stats.notes;
        let running_ns = stats.totals.cpu_time.as_nanos() as f64 / stats.seconds;
        let symbols = why.symbols();
        sampler.fill_in(&mut why, symbols.as_ref(), [running_ns, 1e9 * sampler.waiting_threads()], Part::User);
        Ok(why)
    }
}
