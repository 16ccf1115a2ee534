//! The kernel's audit interface.

use std::io;

use crate::netlink::Socket;

const AUDIT_GET: u16 = 1000;
const AUDIT_SET: u16 = 1001;
const AUDIT_ADD_RULE: u16 = 1011;
const AUDIT_DEL_RULE: u16 = 1012;
const AUDIT_LIST_RULES: u16 = 1013;
const AUDIT_SET_FEATURE: u16 = 1018;
const AUDIT_GET_FEATURE: u16 = 1019;
const LOGINUID_IMMUTABLE: u32 = 1 << 1;
const NLMSG_DONE: u16 = 3;
/// `struct audit_rule_data` with a path in every field.
const MAX_RULE_BYTES: usize = 1040 + 64 * 4096;
/// The kernel gives up on a daemon whose socket stays full.
const DAEMON_BUFFER_BYTES: usize = 128 << 20;

/// A word of `struct audit_status`, by its position.
#[derive(Clone, Copy)]
pub enum Setting {
    Enabled = 1,
    Failure = 2,
    /// The process that gets the records, on the socket that sets this.
    DaemonPid = 3,
    RateLimit = 4,
    BacklogLimit = 5,
    BacklogWaitTime = 9,
}

/// The kernel's `struct audit_status`.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// 2 means locked until reboot.
    pub enabled: u32,
    /// 2 means that a lost record panics the kernel.
    pub failure: u32,
    pub daemon_pid: u32,
    pub rate_limit: u32,
    pub backlog_limit: u32,
    /// In ticks. Kernels before 3.14 do not say.
    pub backlog_wait_time: Option<u32>,
    pub lost: u32,
    pub backlog: u32,
}

/// A `NETLINK_AUDIT` socket for settings and rules, as auditctl has.
pub struct Client(Socket);

impl Client {
    pub fn open() -> io::Result<Client> {
        Socket::open(Some(rustix::net::netlink::AUDIT)).map(Client)
    }

    pub fn set(&self, setting: Setting, value: u32) -> io::Result<()> {
        let mut words = [0u32; 11];
        // The mask has a bit for each word that can be set, in their order.
        words[0] = 1 << (setting as usize - 1).min(5);
        words[setting as usize] = value;
        self.0.request(AUDIT_SET, &words.map(u32::to_ne_bytes).concat())
    }

    pub fn status(&self) -> io::Result<Status> {
        self.0.send(AUDIT_GET, false, &[])?;
        let mut buffer = [0; 256];
        match self.0.receive(&mut buffer)?.map(|(kind, payload)| (kind, payload.as_chunks::<4>().0)) {
            Some((AUDIT_GET, [_, enabled, failure, pid, rate_limit, backlog_limit, lost, backlog, rest @ ..])) => {
                Ok(Status {
                    enabled: u32::from_ne_bytes(*enabled),
                    failure: u32::from_ne_bytes(*failure),
                    daemon_pid: u32::from_ne_bytes(*pid),
                    rate_limit: u32::from_ne_bytes(*rate_limit),
                    backlog_limit: u32::from_ne_bytes(*backlog_limit),
                    backlog_wait_time: rest.get(1).map(|word| u32::from_ne_bytes(*word)),
                    lost: u32::from_ne_bytes(*lost),
                    backlog: u32::from_ne_bytes(*backlog),
                })
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn is_loginuid_immutable(&self) -> io::Result<bool> {
        self.0.send(AUDIT_GET_FEATURE, false, &[])?;
        let mut buffer = [0; 256];
        match self.0.receive(&mut buffer)?.map(|(kind, payload)| (kind, payload.as_chunks::<4>().0)) {
            Some((AUDIT_GET_FEATURE, [_, _, features, ..])) => {
                Ok(u32::from_ne_bytes(*features) & LOGINUID_IMMUTABLE != 0)
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Until reboot.
    pub fn lock_login_ids(&self) -> io::Result<()> {
        const VERSION: u32 = 1;
        let words = [VERSION, LOGINUID_IMMUTABLE, LOGINUID_IMMUTABLE, LOGINUID_IMMUTABLE];
        self.0.request(AUDIT_SET_FEATURE, &words.map(u32::to_ne_bytes).concat())
    }

    /// Writes a record of one of the types for programs. The kernel overwrites the last byte of the text.
    pub fn log(&self, kind: u16, text: &str) -> io::Result<()> {
        self.0.request(kind, &[text.as_bytes(), b"\0"].concat())
    }

    /// Each as a `struct audit_rule_data`, list by list, highest priority first.
    pub fn rules(&self) -> io::Result<Vec<Vec<u8>>> {
        self.0.send(AUDIT_LIST_RULES, false, &[])?;
        let (mut rules, mut buffer) = (Vec::new(), vec![0; MAX_RULE_BYTES]);
        loop {
            match self.0.receive(&mut buffer)? {
                Some((AUDIT_LIST_RULES, rule)) => rules.push(rule.to_vec()),
                Some((NLMSG_DONE, _)) => return Ok(rules),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    pub fn add_rule(&self, rule: &[u8]) -> io::Result<()> {
        self.0.request(AUDIT_ADD_RULE, rule)
    }

    /// It takes an RCU grace period, which is some milliseconds.
    pub fn delete_rule(&self, rule: &[u8]) -> io::Result<()> {
        self.0.request(AUDIT_DEL_RULE, rule)
    }

    /// Makes this process the audit daemon, which is itself never audited.
    pub fn into_daemon(self) -> io::Result<Daemon> {
        self.set(Setting::DaemonPid, std::process::id())?;
        self.0.make_mailbox(DAEMON_BUFFER_BYTES)?;
        Ok(Daemon(self.0))
    }
}

/// The socket to which the kernel sends audit records, as auditd has.
pub struct Daemon(Socket);

impl Daemon {
    /// Appends the type and text of each record that has arrived.
    pub fn collect(&self, records: &mut Vec<(u16, String)>) -> io::Result<()> {
        let mut buffer = [0; 9000];
        loop {
            match self.0.receive(&mut buffer) {
                Ok(record) => {
                    records.extend(record.map(|(kind, text)| (kind, String::from_utf8_lossy(text).into_owned())))
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}
