//! Splits a line into a key and a value.

/// Takes a line's leading fields as its key.
#[derive(Clone, Copy)]
pub struct KeySplitter<'j> {
    /// The field separator, which is not empty.
    pub separator: &'j [u8],
    /// Number of fields in the key, at least one.
    pub field_count: usize,
}

impl KeySplitter<'_> {
    /// Returns the key and the rest of `line`, which starts with the separator. A line with too few
    /// fields is all key.
    #[inline]
    pub fn split<'l>(&self, line: &'l [u8]) -> (&'l [u8], &'l [u8]) {
        let end = match *self.separator {
            // Most keys are too short for a vectorized search to be faster.
            [byte] if self.field_count == 1 => line.iter().position(|&it| it == byte),
            _ => self.find_key_end(line),
        };
        line.split_at(end.unwrap_or(line.len()))
    }

    /// Returns the key and the value, without the separator between them.
    #[inline]
    pub fn split_key_value<'l>(&self, line: &'l [u8]) -> (&'l [u8], &'l [u8]) {
        let (key, rest) = self.split(line);
        (key, rest.get(self.separator.len()..).unwrap_or_default())
    }

    fn find_key_end(&self, line: &[u8]) -> Option<usize> {
        match *self.separator {
            [byte] => memchr::memchr_iter(byte, line).nth(self.field_count - 1),
            _ => memchr::memmem::find_iter(line, self.separator).nth(self.field_count - 1),
        }
    }
}
