//! Lets a partitioned output split pre-encoded rows with the reader's tokenizer.

use std::ops::Range;

use super::syntax::Syntax;
use super::tokens::Tokens;
use crate::Buffer;
use crate::format::request::ReadOptions;
use crate::output::partitioner::RowScanner;

/// Scans rows in the syntax that [`Encoder`](crate::output::Encoder) writes.
pub struct CsvRowScanner {
    syntax: Syntax,
    tokens: Tokens,
}

impl Default for CsvRowScanner {
    fn default() -> Self {
        Self { syntax: Syntax::new(b',', &ReadOptions::default()), tokens: Tokens::default() }
    }
}

impl RowScanner for CsvRowScanner {
    fn scan(&mut self, text: &Buffer, delimiter: u8) {
        self.syntax.delimiter = delimiter;
        self.tokens.scan(text, &self.syntax, false);
    }

    fn get_field_ends(&self) -> &[u32] {
        self.tokens.separators()
    }

    fn decode_field(&self, text: &[u8], field: Range<usize>, out: &mut Buffer) {
        // A field that was copied from unquoted TSV may start with a literal quote.
        if self.syntax.is_quoted(&text[field.clone()]) {
            self.syntax.decode_field(text, field, out);
        } else {
            out.append(&text[field]);
        }
    }
}
