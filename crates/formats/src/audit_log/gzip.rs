//! Rotated logs are often compressed.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// The first bytes of the other formats, each with the program that unpacks it.
const OTHERS: [(&[u8], &str); 4] =
    [(b"\xfd7zXZ", "xzcat"), (b"BZh9", "bzcat"), (b"\x28\xb5\x2f\xfd", "zstdcat"), (b"PK\x03\x04", "unzip -p")];

/// The text of an input that may be gzipped, whatever its name.
pub fn gunzipped<'a>(input: &'a mut dyn Read) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.take(5).read_to_end(&mut start)?;
    if let Some((_, program)) = OTHERS.iter().find(|(magic, _)| start.starts_with(magic)) {
        let cause = format!("it is compressed, but not by gzip; pipe it through `{program}`, and name - as the log");
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    let (is_gzip, whole) = (start.starts_with(b"\x1f\x8b"), Cursor::new(start).chain(input));
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}
