//! A tracepoint's `format` file in tracefs.

/// Where a number lies in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: usize,
    bytes: usize,
}

impl Field {
    pub fn read(self, record: &[u8]) -> Option<u64> {
        let bytes = record.get(self.offset..self.offset.checked_add(self.bytes)?)?;
        bytes
            .try_into()
            .map(u64::from_ne_bytes)
            .or_else(|_| bytes.try_into().map(u32::from_ne_bytes).map(u64::from))
            .ok()
    }
}

pub fn id(format: &str) -> Option<u64> {
    format.lines().find_map(|line| line.strip_prefix("ID:")?.trim().parse().ok())
}

pub fn field(format: &str, name: &str) -> Option<Field> {
    format.lines().find_map(|line| {
        let mut parts = line.split(';').map(str::trim);
        parts.next()?.strip_prefix("field:")?.rsplit([' ', '*']).next().filter(|found| *found == name)?;
        let mut number = |label: &str| parts.next()?.strip_prefix(label)?.parse().ok();
        Some(Field { offset: number("offset:")?, bytes: number("size:")? })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let format = "name: x\nID: 21\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\
                      \tfield:const void * id;\toffset:8;\tsize:8;\tsigned:0;\n";
        let record = [&[0; 4][..], &7u32.to_ne_bytes(), &39u64.to_ne_bytes()].concat();
        let value = |name, record: &[u8]| field(format, name)?.read(record);
        assert_eq!((id(format), value("id", &record), value("common_pid", &record)), (Some(21), Some(39), Some(7)));
        assert_eq!((value("pid", &record), value("id", &record[..15])), (None, None));
    }
}
