//! What each probe does. Calls go by number wherever the C library might put another in their place.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::null_mut;
use std::rc::Rc;

use libc::{c_long, syscall};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use tempfile::NamedTempFile;

use super::{Loop, Probe};

const BLOCK: usize = 4096;
/// Of the region in which pages are faulted in.
const PAGES: usize = 1024;

/// Room for whatever a call writes back, which is one block at most.
type Buffer = Box<[u64; BLOCK / 8]>;

fn buffer() -> Buffer {
    Box::new([0; BLOCK / 8])
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Probe {
    /// The process must have one thread, since some probes fork. Files are made in its working directory.
    pub fn set_up(self) -> io::Result<Loop> {
        let mut out = buffer();
        // SAFETY: every pointer below is to memory that the closure owns, and that is as large as the call needs.
        Ok(unsafe {
            match self {
                Probe::Getpid => Loop::of(|| syscall(libc::SYS_getpid) > 0),
                Probe::Invalid => Loop::of(|| syscall(Probe::INVALID_NUMBER.into()) < 0),
                Probe::Read => transfer(libc::SYS_read, File::open("/dev/zero")?, 1),
                Probe::Write => transfer(libc::SYS_write, File::options().write(true).open("/dev/null")?, 1),
                Probe::Pread => transfer(libc::SYS_pread64, own_file()?.into_file(), BLOCK),
                Probe::Pwrite => transfer(libc::SYS_pwrite64, own_file()?.into_file(), BLOCK),
                Probe::Fdatasync => {
                    let file = own_file()?.into_file();
                    Loop::of(move || {
                        libc::pwrite(file.as_raw_fd(), out.as_ptr().cast(), BLOCK, 0) > 0 && file.sync_data().is_ok()
                    })
                }
                Probe::IoSubmit => asynchronous_read()?,
                Probe::Futex => {
                    let wake = c_long::from(libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG);
                    Loop::of(move || syscall(libc::SYS_futex, out.as_mut_ptr(), wake, 1usize) == 0)
                }
                Probe::EpollWait => {
                    let (set, ready) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, ready_descriptor()?);
                    epoll::add(&set, &ready, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
                    let both = [set, ready];
                    Loop::of(move || libc::epoll_wait(both[0].as_raw_fd(), out.as_mut_ptr().cast(), 1, 0) == 1)
                }
                Probe::Poll => {
                    let ready = ready_descriptor()?;
                    Loop::of(move || {
                        libc::poll(&mut libc::pollfd { fd: ready.as_raw_fd(), events: libc::POLLIN, revents: 0 }, 1, 0)
                            == 1
                    })
                }
                Probe::Stat => by_name(move |here, name| {
                    syscall(libc::SYS_newfstatat, here, name.as_ptr(), out.as_mut_ptr(), 0usize) == 0
                })?,
                Probe::Fstat => {
                    let file = own_file()?.into_file();
                    Loop::of(move || syscall(libc::SYS_fstat, c_long::from(file.as_raw_fd()), out.as_mut_ptr()) == 0)
                }
                Probe::OpenClose => by_name(|here, name| {
                    let opened = syscall(libc::SYS_openat, here, name.as_ptr(), c_long::from(libc::O_RDONLY));
                    opened >= 0 && syscall(libc::SYS_close, opened) == 0
                })?,
                Probe::MmapMunmap => Loop::of(|| {
                    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                    let page = libc::mmap(null_mut(), BLOCK, access, kind, -1, 0);
                    page != libc::MAP_FAILED && libc::munmap(page, BLOCK) == 0
                }),
                Probe::PageFault => page_faults()?,
                Probe::SchedYield => Loop::of(|| libc::sched_yield() == 0),
                Probe::Getrusage => Loop::of(move || libc::getrusage(libc::RUSAGE_SELF, out.as_mut_ptr().cast()) == 0),
                Probe::Times => Loop::of(move || libc::times(out.as_mut_ptr().cast()) != -1),
                Probe::Semop | Probe::Semtimedop => semaphore(self.name())?,
                Probe::ClockGettime => {
                    Loop::of(move || libc::clock_gettime(libc::CLOCK_MONOTONIC, out.as_mut_ptr().cast()) == 0)
                }
                Probe::ClockGettimeSyscall => Loop::of(move || {
                    syscall(libc::SYS_clock_gettime, c_long::from(libc::CLOCK_MONOTONIC), out.as_mut_ptr()) == 0
                }),
                Probe::Pipe => pipe_round_trip()?,
                Probe::Loopback => loopback()?,
                Probe::Fork => Loop::of(|| Forked::doing(|| ()).is_ok()),
                Probe::Exec => exec(),
            }
        })
    }
}

/// One block, already on the disk so that no allocation is timed.
fn own_file() -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(Probe::FILE_PREFIX).tempfile_in(".")?;
    file.write_all(&[1; BLOCK])?;
    file.as_file().sync_data()?;
    Ok(file)
}

/// `call` gets `AT_FDCWD` and the bare name, so that the depth of the folder does not count.
fn by_name(mut call: impl FnMut(c_long, &CString) -> bool + 'static) -> io::Result<Loop> {
    let file = own_file()?.into_temp_path();
    let name = CString::new(file.file_name().unwrap_or_default().as_encoded_bytes())?;
    Ok(Loop::of(move || {
        let _kept_until_the_loop_is_dropped = &file;
        call(libc::AT_FDCWD.into(), &name)
    }))
}

fn ready_descriptor() -> io::Result<OwnedFd> {
    Ok(eventfd(1, EventfdFlags::CLOEXEC)?)
}

/// read, write, or their forms with an offset, at the start of the file.
fn transfer(number: c_long, file: File, bytes: usize) -> Loop {
    assert!(bytes <= BLOCK);
    let mut data = buffer();
    // SAFETY: the buffer holds a block.
    Loop::of(move || unsafe { syscall(number, c_long::from(file.as_raw_fd()), data.as_mut_ptr(), bytes, 0usize) } > 0)
}

/// The kernel frees the context when the process ends.
fn asynchronous_read() -> io::Result<Loop> {
    let (file, mut data, mut context) = (own_file()?.into_file(), buffer(), 0usize);
    // SAFETY: io_setup writes one word.
    checked(unsafe { syscall(libc::SYS_io_setup, 1usize, &raw mut context) })?;
    Ok(Loop::of(move || {
        // `struct iocb`, whose opcode 0 is a read. The descriptor is the upper half of its third word in memory.
        let descriptor =
            u64::from(file.as_raw_fd().unsigned_abs()) << if cfg!(target_endian = "little") { 32 } else { 0 };
        let mut request = [0, 0, descriptor, data.as_mut_ptr() as u64, BLOCK as u64, 0, 0, 0];
        let (mut list, mut event) = ([request.as_mut_ptr()], [0u64; 4]);
        // SAFETY: the request names the buffer, and is waited for before either goes away.
        let is_done = unsafe {
            syscall(libc::SYS_io_submit, context, 1usize, list.as_mut_ptr()) == 1
                && syscall(libc::SYS_io_getevents, context, 1usize, 1usize, event.as_mut_ptr(), 0usize) == 1
        };
        is_done && event[2] == BLOCK as u64
    }))
}

struct Region {
    start: *mut libc::c_void,
    page_bytes: usize,
    touched: Cell<usize>,
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it was mapped with this length, and nothing else points into it.
        let _ = unsafe { munmap(self.start, PAGES * self.page_bytes) };
    }
}

fn page_faults() -> io::Result<Loop> {
    let page_bytes = rustix::param::page_size();
    // SAFETY: a new mapping at an address of the kernel's choice. The advice fails only without huge pages.
    let start = unsafe {
        let start =
            mmap_anonymous(null_mut(), PAGES * page_bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)?;
        let _ = madvise(start, PAGES * page_bytes, Advice::LinuxNoHugepage);
        start
    };
    let region = Rc::new(Region { start, page_bytes, touched: Cell::new(0) });
    let used = region.clone();
    let mut faults = Loop::of(move || {
        let page = region.touched.replace(region.touched.get() + 1) % PAGES;
        // SAFETY: the page is inside the region.
        unsafe { region.start.cast::<u8>().add(page * page_bytes).write_volatile(1) };
        true
    });
    faults.max_calls = PAGES as u64;
    faults.rewind = Some(Box::new(move || {
        // SAFETY: the range is inside the region, whose contents nobody reads.
        Ok(unsafe { madvise(used.start, used.touched.take().min(PAGES) * page_bytes, Advice::LinuxDontNeed) }?)
    }));
    Ok(faults)
}

/// It would outlive the process, so it is removed when dropped.
struct Semaphore(libc::c_int);

impl Semaphore {
    fn id(&self) -> c_long {
        self.0.into()
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: this command takes no pointer.
        unsafe { libc::semctl(self.0, 0, libc::IPC_RMID) };
    }
}

fn semaphore(call: &str) -> io::Result<Loop> {
    let number = call.parse::<syscalls::Sysno>().map_err(|()| io::Error::from_raw_os_error(libc::ENOSYS))?.id();
    // SAFETY: it takes no pointer.
    let set = Semaphore(checked(unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) }.into())? as libc::c_int);
    let mut operation = libc::sembuf { sem_num: 0, sem_op: -1, sem_flg: 0 };
    let timeout = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    Ok(Loop::of(move || {
        operation.sem_op = -operation.sem_op;
        // SAFETY: the call only reads the operation and the timeout, which semop ignores.
        unsafe { syscall(number.into(), set.id(), &raw const operation, 1usize, &raw const timeout) == 0 }
    }))
}

/// A child process, waited for when dropped.
struct Forked(libc::pid_t);

impl Forked {
    fn doing(work: impl FnOnce()) -> io::Result<Forked> {
        // SAFETY: the child only reads, writes and closes descriptors, and ends without running any destructor.
        match checked(unsafe { libc::fork() }.into())? {
            0 => {
                work();
                // SAFETY: it takes no pointer.
                unsafe { libc::_exit(0) }
            }
            child => Ok(Forked(child as libc::pid_t)),
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(self.0, null_mut(), 0) };
    }
}

fn pipe_round_trip() -> io::Result<Loop> {
    let ((mut asked, ask), (answered, mut answer)) = (io::pipe()?, io::pipe()?);
    let mut ask = Some(ask);
    let partner = Forked::doing(|| {
        ask = None;
        while asked.read_exact(&mut [0]).and_then(|()| answer.write_all(&[0])).is_ok() {}
    })?;
    // In this order, so that the partner sees the end of its pipe before it is waited for.
    let mut ends = (ask.ok_or(io::ErrorKind::BrokenPipe)?, answered, partner);
    Ok(Loop::of(move || {
        let (ask, answered, _) = { &mut ends };
        ask.write_all(&[0]).and_then(|()| answered.read_exact(&mut [0])).is_ok()
    }))
}

fn loopback() -> io::Result<Loop> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    sender.set_nodelay(true)?;
    // Some other program may get to the port first.
    let mut receiver = loop {
        let (stream, peer) = listener.accept()?;
        if peer == sender.local_addr()? {
            break stream;
        }
    };
    Ok(Loop::of(move || sender.write_all(&[0]).and_then(|()| receiver.read_exact(&mut [0])).is_ok()))
}

/// Where there is no `true`, as in a guest, this program runs under its present name and finds nothing to do.
fn exec() -> Loop {
    let program = ["/bin/true", "/usr/bin/true"].into_iter().find(|path| Path::new(path).exists());
    let mut command = Command::new(program.unwrap_or("/proc/self/exe"));
    if program.is_none() {
        command.arg0(std::env::args_os().next().unwrap_or_default()).stdin(Stdio::null());
    }
    Loop::of(move || command.status().is_ok_and(|status| status.success()))
}
