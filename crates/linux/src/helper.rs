//! Talking to a helper process: lines of JSON, both ways, over a socket on its standard input.
//!
//! A helper ends when the socket closes, however its parent ended, and so always gets to tidy up.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One end of the socket between a helper process and its parent.
pub struct Channel(BufReader<UnixStream>);

impl Channel {
    /// The helper's own end. It has none if it was started with some other input.
    pub fn to_parent() -> io::Result<Option<Channel>> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(socket.local_addr().is_ok().then(|| Channel(BufReader::new(socket))))
    }

    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())
    }

    /// `None` once the other side has gone, even in the middle of a message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(_) if line.ends_with('\n') => Ok(Some(serde_json::from_str(&line)?)),
            _ => Ok(None),
        }
    }

    /// A parent that has gone is noticed by the next `receive`.
    pub fn reply(&mut self, result: anyhow::Result<impl Serialize>) {
        let _ = self.send(&result.map_err(|error| format!("{error:#}")));
    }

    /// Whether `receive` has something to return within this time.
    pub fn is_ready_within(&self, time: Duration) -> bool {
        let mut socket = [PollFd::new(self.0.get_ref(), PollFlags::IN)];
        poll(&mut socket, Timespec::try_from(time).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}

/// A copy of this program that runs as a child, and answers requests.
pub struct Helper {
    name: &'static str,
    channel: Channel,
    child: Child,
}

impl Helper {
    pub fn start(name: &'static str, configure: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Helper> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = configure(Command::new("/proc/self/exe").arg0(name).stdin(OwnedFd::from(theirs))).spawn();
        Ok(Helper {
            name,
            channel: Channel(BufReader::new(ours)),
            child: child.with_context(|| format!("cannot start {name}"))?,
        })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> anyhow::Result<T> {
        // If it has ended, its last reply or its status says why.
        let _ = self.channel.send(request);
        match self.channel.receive::<Result<T, String>>()? {
            Some(reply) => reply.map_err(|error| anyhow!(error)),
            None => self
                .finish()
                .map_err(Into::into)
                .and_then(|status| Err(anyhow!("{} ended early ({status})", self.name))),
        }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn finish(&mut self) -> io::Result<ExitStatus> {
        let _ = self.channel.0.get_ref().shutdown(Shutdown::Write);
        self.child.wait()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

/// Ends a helper, and tells of its failure.
pub fn end_helper(served: anyhow::Result<()>) -> ! {
    if let Err(error) = &served {
        // A closed terminal must not turn this into a panic.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("error: {error:#}\n").as_bytes());
    }
    std::process::exit(if served.is_ok() { 0 } else { 2 });
}
