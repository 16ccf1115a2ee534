//! What the guest writes to its serial port: single marks, then one answer.
//!
//! The console may share the port, so the marks are bytes that its text does not have.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const BOOTED: u8 = 1;
pub const SET_UP: u8 = 2;
pub const PROGRESS: u8 = 3;
/// Followed by a length and that many bytes.
const ANSWER: u8 = 4;

pub fn is_mark(byte: &u8) -> bool {
    (BOOTED..=PROGRESS).contains(byte)
}

/// What the job gave, or why it failed.
pub type Answer<T> = Result<T, String>;

const MOST_ANSWER_BYTES: usize = 2 << 30;

/// The serial port is slow and answers repeat themselves, so they are compressed.
pub fn encode<T: Serialize>(answer: &Answer<T>) -> Result<Vec<u8>, postcard::Error> {
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(&postcard::to_stdvec(answer)?, 2);
    Ok([&[ANSWER][..], &(packed.len() as u32).to_le_bytes(), &packed].concat())
}

/// The marks so far, and the answer if it is complete.
pub fn split(stream: &[u8]) -> (&[u8], Option<&[u8]>) {
    let Some(start) = stream.iter().position(|byte| *byte == ANSWER) else { return (stream, None) };
    let answer = stream[start + 1..]
        .split_first_chunk()
        .and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize));
    (&stream[..start], answer)
}

pub fn decode<T: DeserializeOwned>(packed: &[u8]) -> Answer<T> {
    let bytes = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, MOST_ANSWER_BYTES)
        .map_err(|error| format!("its answer was damaged: {error}"))?;
    postcard::from_bytes(&bytes).map_err(|error| format!("its answer was damaged: {error}"))?
}
