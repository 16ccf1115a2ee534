//! From a file's bytes to text and back, with no byte lost.

/// A byte that is not UTF-8 stands in the text as this private character plus its value, so that it is written back.
const STRAY_BYTES: u32 = 0x10_ff00;

pub(crate) fn decode(bytes: &[u8]) -> String {
    let stray = |byte: &u8| char::from_u32(STRAY_BYTES + u32::from(*byte));
    bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().filter_map(stray)))
        .collect()
}

pub(crate) fn encode(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match u32::from(letter).checked_sub(STRAY_BYTES) {
            Some(stray) => bytes.push(stray as u8),
            None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}
