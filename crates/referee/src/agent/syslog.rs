//! Which lines the real auditctl refuses. Until it has sent its first rule, its errors go to syslog.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;

/// Stands in for the guest's syslog during `work`, and returns what it was told.
pub fn with_syslog<T>(work: impl FnOnce() -> T) -> io::Result<(T, String)> {
    let _ = fs::remove_file("/dev/log");
    let syslog = UnixDatagram::bind("/dev/log")?;
    let stop = syslog.try_clone()?;
    let listener = std::thread::spawn(move || {
        let (mut heard, mut buffer) = (Vec::new(), [0; 8192]);
        while let Ok(length @ 1..) = syslog.recv(&mut buffer) {
            heard.extend(&buffer[..length]);
        }
        heard
    });
    let result = work();
    stop.shutdown(Shutdown::Read)?;
    Ok((result, String::from_utf8_lossy(&listener.join().unwrap_or_default()).into_owned()))
}

pub fn refused_lines(errors: &str) -> Vec<usize> {
    errors.split("error in line ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect()
}
