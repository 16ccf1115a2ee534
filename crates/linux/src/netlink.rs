//! Requests to the kernel over netlink.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const HEADER_BYTES: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_ACK: u16 = 4;

/// A netlink socket whose peer is the kernel.
pub struct Socket(OwnedFd);

/// A request as it goes on the wire.
pub fn message(kind: u16, wants_ack: bool, payload: &[u8]) -> Vec<u8> {
    let flags = NLM_F_REQUEST | if wants_ack { NLM_F_ACK } else { 0 };
    let length = (HEADER_BYTES + payload.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat()
}

impl Socket {
    /// `None` is the routing protocol.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Socket> {
        Ok(Socket(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// Makes room for this many bytes of messages, and has `receive` fail with `WouldBlock` rather than wait.
    pub fn make_mailbox(&self, bytes: usize) -> io::Result<()> {
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&self.0, bytes)?;
        Ok(rustix::io::ioctl_fionbio(&self.0, true)?)
    }

    pub fn send(&self, kind: u16, wants_ack: bool, payload: &[u8]) -> io::Result<()> {
        send(&self.0, &message(kind, wants_ack, payload), SendFlags::empty())?;
        Ok(())
    }

    /// The next message's type and payload. An error reply becomes an error, and an acknowledgement `None`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<(u16, &'a [u8])>> {
        let (length, _) = rustix::io::retry_on_intr(|| recv(&self.0, &mut *buffer, RecvFlags::empty()))?;
        // Audit records misstate their length, so the datagram's own is used.
        let (header, payload) = buffer[..length].split_at_checked(HEADER_BYTES).ok_or(io::ErrorKind::InvalidData)?;
        match (u16::from_ne_bytes([header[4], header[5]]), payload.first_chunk().map(|code| i32::from_ne_bytes(*code)))
        {
            (NLMSG_ERROR, Some(code)) if code < 0 => Err(io::Error::from_raw_os_error(-code)),
            (NLMSG_ERROR, _) => Ok(None),
            (kind, _) => Ok(Some((kind, payload))),
        }
    }

    /// Sends a request and waits until the kernel has accepted it.
    pub fn request(&self, kind: u16, payload: &[u8]) -> io::Result<()> {
        self.send(kind, true, payload)?;
        while self.receive(&mut [0; 9000])?.is_some() {}
        Ok(())
    }
}

pub fn bring_loopback_up() -> io::Result<()> {
    const RTM_NEWLINK: u16 = 16;
    const LOOPBACK_INDEX: u32 = 1;
    const IFF_UP: u32 = 1;
    Socket::open(None)?.request(RTM_NEWLINK, &[0, LOOPBACK_INDEX, IFF_UP, IFF_UP].map(u32::to_ne_bytes).concat())
}
