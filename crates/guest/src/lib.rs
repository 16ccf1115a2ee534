//! Booting a throwaway QEMU machine and running a job in it. What the job means is the caller's business.
//!
//! The guest's init is this very program, or its build for the guest's architecture: see [`inside::serve`].
//! It has no network device and no disk.
//! This crate is internal to systoll and has no stable interface.

mod boot;
pub mod image;
mod initramfs;
pub mod inside;
mod linkage;
mod tools;
mod wire;

use std::{fmt, io};

pub use boot::{Clock, Guest, TIME_SAVERS};
pub use tools::{auditctl_version, cache, check_has_guests, find_agent, find_auditctl, find_kernel, unpacked_kernels};
pub use wire::split as split_stream;

/// The stage at which a guest failed. Each has its own remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a guest: {0}")]
    Host(String),
    #[error("the guest did not boot: {0}")]
    Boot(String),
    #[error("the guest booted, but its set-up failed: {0}")]
    Setup(String),
    #[error("the job in the guest failed: {0}")]
    Job(String),
}

impl Error {
    /// For `map_err`: the host cannot do this.
    fn cannot(what: impl fmt::Display) -> impl FnOnce(io::Error) -> Error {
        move |error| Error::Host(format!("cannot {what}: {error}"))
    }

    pub fn stage(&self) -> &'static str {
        match self {
            Error::Host(_) => "host",
            Error::Boot(_) => "boot",
            Error::Setup(_) => "set-up",
            Error::Job(_) => "job",
        }
    }
}
