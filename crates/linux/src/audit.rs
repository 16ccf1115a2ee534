//! The kernel's audit interface.

use std::io;

use crate::netlink::Socket;

const AUDIT_GET: u16 = 1000;
const AUDIT_SET: u16 = 1001;

/// A word of `struct audit_status`, by its position. Its bit in the mask is one place lower.
#[derive(Clone, Copy)]
pub enum Setting {
    Enabled = 1,
    /// The process that gets the records, on the socket that sets this.
    DaemonPid = 3,
    BacklogLimit = 5,
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub lost: u32,
    pub backlog: u32,
}

pub struct Client(Socket);

impl Client {
    pub fn open() -> io::Result<Client> {
        Socket::open(Some(rustix::net::netlink::AUDIT)).map(Client)
    }

    pub fn set(&self, setting: Setting, value: u32) -> io::Result<()> {
        let mut words = [0u32; 8];
        words[0] = 1 << (setting as usize - 1);
        words[setting as usize] = value;
        self.0.request(AUDIT_SET, &words.map(u32::to_ne_bytes).concat())
    }

    pub fn status(&self) -> io::Result<Status> {
        self.0.send(AUDIT_GET, false, &[])?;
        let mut buffer = [0; 256];
        match self.0.receive(&mut buffer)?.map(|(kind, payload)| (kind, payload.as_chunks::<4>().0)) {
            Some((AUDIT_GET, [_, _, _, _, _, _, lost, backlog, ..])) => {
                Ok(Status { lost: u32::from_ne_bytes(*lost), backlog: u32::from_ne_bytes(*backlog) })
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Waits for the next record's type and text, on the socket that set [`Setting::DaemonPid`].
    pub fn next_record(&self) -> io::Result<(u16, String)> {
        loop {
            if let Some((kind, text)) = self.0.receive(&mut [0; 9000])? {
                return Ok((kind, String::from_utf8_lossy(text).into_owned()));
            }
        }
    }
}
