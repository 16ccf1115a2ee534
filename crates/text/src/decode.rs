//! From the bytes of a user's file to text. It is UTF-8 unless a byte order mark says otherwise, and the mark is dropped.

use std::borrow::Cow;
use std::io::Read;

/// What is not valid becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// For input that is too long to hold. UTF-8 passes through unchecked.
pub fn decoding(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
