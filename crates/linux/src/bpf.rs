//! BPF maps, and programs on tracepoints. Nothing is pinned, so all of it ends with this process.
//!
//! Keys and values are whole words. Each `bpf` call may make an audit record, so they move in batches or shared memory.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use perf_event::Builder;
use perf_event::events::Tracepoint;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const MAP_LOOKUP_AND_DELETE_BATCH: i32 = 25;
const MAP_UPDATE_BATCH: i32 = 26;

const HASH: u32 = 1;
const ARRAY: u32 = 2;
const CGROUP_ARRAY: u32 = 8;
const MMAPABLE: u32 = 1 << 10;
const TRACEPOINT: u32 = 5;
const RAW_TRACEPOINT: u32 = 17;
/// The helper that reads the kernel's memory serves only a program whose licence agrees with the GPL.
const LICENCE: &CStr = c"Dual MIT/GPL";
const LOG_BYTES: usize = 1 << 20;

/// Two 32-bit fields of `union bpf_attr`, as one of its words.
fn pair(first: u32, second: u32) -> u64 {
    let (low, high) = if cfg!(target_endian = "little") { (first, second) } else { (second, first) };
    u64::from(low) | u64::from(high) << 32
}

/// The two again.
fn halves(word: u64) -> [u32; 2] {
    let (low, high) = (word as u32, (word >> 32) as u32);
    if cfg!(target_endian = "little") { [low, high] } else { [high, low] }
}

/// # Safety
///
/// Each address among the attributes must be of as much memory as the command reads or writes there.
unsafe fn bpf(command: i32, attributes: &mut [u64]) -> io::Result<i32> {
    // SAFETY: the kernel takes the size of the attributes from us, and the caller answers for what they point to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes)) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and the command must give a new descriptor.
unsafe fn open(command: i32, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // Before Linux 5.11, maps and programs count against this limit. If it stays low, the kernel's refusal says so.
    let limit = getrlimit(Resource::Memlock);
    _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    // SAFETY: the caller answers for the attributes, and nothing else owns a new descriptor.
    let opened = unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) };
    // A command that is watched would inherit it.
    setrlimit(Resource::Memlock, limit)?;
    opened
}

fn create(kind: u32, [key_bytes, value_bytes, entries]: [usize; 3], flags: u32) -> io::Result<OwnedFd> {
    let mut attributes = [pair(kind, key_bytes as u32), pair(value_bytes as u32, entries as u32), pair(flags, 0)];
    // SAFETY: there is no address among them.
    unsafe { open(MAP_CREATE, &mut attributes) }
}

/// A hash map whose keys have `K` words, and whose values `V`.
pub struct HashMap<const K: usize, const V: usize> {
    pub descriptor: OwnedFd,
    capacity: usize,
}

impl<const K: usize, const V: usize> HashMap<K, V> {
    pub fn new(capacity: usize) -> io::Result<Self> {
        Ok(HashMap { descriptor: create(HASH, [8 * K, 8 * V, capacity], 0)?, capacity })
    }

    fn counted(&self, count: usize) -> u64 {
        pair(count as u32, self.descriptor.as_raw_fd() as u32)
    }

    pub fn insert_all(&self, keys: &[[u64; K]], value: [u64; V]) -> io::Result<()> {
        let values = vec![value; keys.len()];
        let mut attributes = [0, 0, keys.as_ptr() as u64, values.as_ptr() as u64, self.counted(keys.len())];
        // SAFETY: the kernel reads so many keys and values, of the sizes that the map was made with.
        unsafe { bpf(MAP_UPDATE_BATCH, &mut attributes) }.map(drop)
    }

    /// Empties it. No program may be using it.
    pub fn take_all(&self) -> io::Result<Vec<([u64; K], [u64; V])>> {
        // No program runs on a CPU while a thread there is inside a map, even if that thread has been preempted.
        let urgently = || {
            _ = crate::process::become_realtime(1);
            self.take_batch()
        };
        std::thread::scope(|scope| scope.spawn(urgently).join()).map_err(|_| io::Error::other("the thread failed"))?
    }

    fn take_batch(&self) -> io::Result<Vec<([u64; K], [u64; V])>> {
        let (mut keys, mut values, mut place) = (vec![[0; K]; self.capacity], vec![[0; V]; self.capacity], 0u64);
        let [to_keys, to_values] = [keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64];
        let mut attributes = [0, &raw mut place as u64, to_keys, to_values, self.counted(self.capacity)];
        // SAFETY: the kernel writes at most so many keys and values, and four bytes of its place in the map.
        match unsafe { bpf(MAP_LOOKUP_AND_DELETE_BATCH, &mut attributes) } {
            // That is how it says that the map has no more.
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(keys.into_iter().zip(values).take(halves(attributes[4])[0] as usize).collect()),
        }
    }
}

/// An array map that is also mapped into this process.
pub struct SharedArray {
    pub descriptor: OwnedFd,
    start: *mut AtomicU64,
    words: usize,
}

impl SharedArray {
    pub fn new(entries: usize, words_each: usize) -> io::Result<SharedArray> {
        let (descriptor, words) = (create(ARRAY, [4, 8 * words_each, entries], MMAPABLE)?, entries * words_each);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the place, so no memory of ours is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), 8 * words, access, MapFlags::SHARED, &descriptor, 0) }?;
        Ok(SharedArray { descriptor, start: start.cast(), words })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and lives as long as we do. Programs write to it only by whole words.
        unsafe { std::slice::from_raw_parts(self.start, self.words) }
    }
}

impl Drop for SharedArray {
    fn drop(&mut self) {
        // SAFETY: it is our own mapping, and nothing borrows it any more.
        _ = unsafe { munmap(self.start.cast(), 8 * self.words) };
    }
}

/// A map whose one entry is this folder's cgroup, of version 2.
pub fn cgroup_map(folder: &File) -> io::Result<OwnedFd> {
    let (map, key, value) = (create(CGROUP_ARRAY, [4, 4, 1], 0)?, 0u32, folder.as_raw_fd());
    let mut attributes = [pair(map.as_raw_fd() as u32, 0), &raw const key as u64, &raw const value as u64, 0];
    // SAFETY: the kernel reads four bytes at each.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut attributes) }.map(|_| map)
}

/// Where a program runs.
#[derive(Clone, Copy)]
pub enum Hook {
    /// It gets the tracepoint's arguments.
    Raw(&'static CStr),
    /// It gets the fields of the tracepoint with this id, and is never preempted. It must return 1, or other users of
    /// the tracepoint would miss the event.
    Event(u64),
}

/// A program that the kernel has verified.
pub struct Program {
    descriptor: OwnedFd,
    hook: Hook,
}

fn load(hook: Hook, instructions: &[u64], log: &mut [u8]) -> io::Result<OwnedFd> {
    let mut attributes = [
        pair(if matches!(hook, Hook::Raw(_)) { RAW_TRACEPOINT } else { TRACEPOINT }, instructions.len() as u32),
        instructions.as_ptr() as u64,
        LICENCE.as_ptr() as u64,
        pair(u32::from(!log.is_empty()), log.len() as u32),
        if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        0,
        // Its name, by which `bpftool prog` shows whose it is.
        u64::from_ne_bytes(*b"systoll\0"),
    ];
    // SAFETY: the kernel reads so many instructions and the licence up to its zero, and writes within the log.
    unsafe { open(PROG_LOAD, &mut attributes) }
}

impl Program {
    /// A refusal comes with the verifier's last words.
    pub fn load(hook: Hook, instructions: &[u64]) -> io::Result<Program> {
        let descriptor = load(hook, instructions, &mut []).map_err(|error| {
            let mut log = vec![0; LOG_BYTES];
            _ = load(hook, instructions, &mut log);
            let log = String::from_utf8_lossy(&log);
            let cause = log.trim_end_matches('\0').lines().rfind(|line| !line.starts_with("processed "));
            io::Error::new(error.kind(), cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")))
        })?;
        Ok(Program { descriptor, hook })
    }

    /// It runs until the result is dropped.
    pub fn attach(&self) -> io::Result<OwnedFd> {
        let program = self.descriptor.as_raw_fd() as u32;
        match self.hook {
            // SAFETY: the kernel reads the name up to its zero.
            Hook::Raw(name) => unsafe { open(RAW_TRACEPOINT_OPEN, &mut [name.as_ptr() as u64, pair(program, 0)]) },
            Hook::Event(id) => {
                // The event stays disabled. Its program runs for every thread all the same.
                let event = Builder::new(Tracepoint::with_id(id)).include_kernel().build()?;
                // SAFETY: the event has given its descriptor up.
                let event = unsafe { OwnedFd::from_raw_fd(event.into_raw_fd()) };
                // SAFETY: this request takes a descriptor by value and touches no memory of ours.
                match unsafe { perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), program) } {
                    0 => Ok(event),
                    _ => Err(io::Error::last_os_error()),
                }
            }
        }
    }

    /// How often the kernel passed it over, since BPF was at work on that CPU already.
    pub fn misses(&self) -> u64 {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.descriptor.as_raw_fd()));
        let count = |line: &str| line.strip_prefix("recursion_misses:")?.trim().parse().ok();
        info.unwrap_or_default().lines().find_map(count).unwrap_or(0)
    }
}
