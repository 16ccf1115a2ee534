//! Flags that take one of some fixed words.

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Parses one of an enum's fixed words.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    word: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|item| word(*item)))
        .try_map(move |text| all.iter().copied().find(|item| word(*item) == text).ok_or("unknown word"))
}
