//! `/proc/kallsyms`.

use std::ops::Range;

/// Code further than this from a symbol has none, as that of a filter which the kernel compiled.
const LONGEST_FUNCTION: u64 = 64 << 10;

/// The kernel's symbols, for turning addresses into names and back.
pub struct Symbols {
    text: String,
    /// By address, with where the name is in the text.
    symbols: Vec<(u64, Range<usize>)>,
}

/// A function without what the compiler adds for its copies and parts: `.isra.0`, `.constprop.0`, `.cold`.
pub fn plain_name(symbol: &str) -> &str {
    symbol.split_once('.').map(|(name, _)| name).filter(|name| !name.is_empty()).unwrap_or(symbol)
}

impl Symbols {
    /// `None` if the kernel hides the addresses, which it does by giving zeros.
    pub fn parse(text: String) -> Option<Symbols> {
        let (mut symbols, mut start) = (Vec::new(), 0);
        for line in text.split_inclusive('\n') {
            let mut words = line.split_ascii_whitespace();
            let address = words.next().and_then(|word| Some((u64::from_str_radix(word, 16).ok()?, word.len())));
            // The kind is one letter between two spaces.
            if let (Some((address @ 1.., digits)), Some(name)) = (address, words.nth(1)) {
                let name_at = start + digits + 3;
                symbols.extend(
                    Some((address, name_at..name_at + name.len()))
                        .filter(|(_, place)| text.get(place.clone()) == Some(name)),
                );
            }
            start += line.len();
        }
        symbols.sort_by_key(|symbol| symbol.0);
        (!symbols.is_empty()).then_some(Symbols { text, symbols })
    }

    fn at(&self, address: u64) -> Option<&(u64, Range<usize>)> {
        let after = self.symbols.partition_point(|symbol| symbol.0 <= address);
        self.symbols[..after].last().filter(|symbol| address - symbol.0 < LONGEST_FUNCTION)
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        self.at(address).map(|symbol| &self.text[symbol.1.clone()])
    }

    pub fn start_at(&self, address: u64) -> Option<u64> {
        self.at(address).map(|symbol| symbol.0)
    }

    /// From the symbol up to the next.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let at = self.symbols.iter().position(|symbol| &self.text[symbol.1.clone()] == name)?;
        let start = self.symbols[at].0;
        Some(start..self.symbols[at..].iter().map(|symbol| symbol.0).find(|next| *next > start).unwrap_or(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_symbol_before_it() {
        let text = "00002000 t walk.isra.0\n00001000 T enter\nffffc000 t hook\t[module]\ndamaged\n";
        let symbols = Symbols::parse(text.to_owned()).unwrap();
        let names =
            [0xfff, 0x1000, 0x1fff, 0x2000, 0xffff_c010].map(|address| symbols.name_at(address).map(plain_name));
        assert_eq!(names, [None, Some("enter"), Some("enter"), Some("walk"), Some("hook")]);
        assert_eq!((symbols.find("enter"), symbols.find("walk")), (Some(0x1000..0x2000), None));
        assert_eq!(symbols.name_at(0x10_0000), None);
        assert!(Symbols::parse("00000000 T enter\n".to_owned()).is_none());
    }
}
