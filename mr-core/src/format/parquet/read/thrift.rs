//! Scans Thrift's compact protocol.
//!
//! The `parquet` crate decodes a footer only as a whole and does not expose page headers. This
//! cursor finds the bounds of their parts, and reads the few integers that size allocations.

/// Maximum nesting of structs and collections, as in Apache Thrift.
const MAX_DEPTH: usize = 64;

const BOOL_TRUE: u8 = 1;
pub(super) const BOOL_FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
pub(super) const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub(super) const STRUCT: u8 = 12;
const UUID: u8 = 13;

#[derive(Clone, Copy, Debug)]
pub(super) enum ThriftError {
    /// The value needs at least this many bytes from the start of the cursor.
    Truncated(u64),
    Invalid,
}

pub(super) type ThriftResult<T = ()> = Result<T, ThriftError>;

/// The header of a struct's field.
#[derive(Clone, Copy)]
pub(super) struct FieldHeader {
    pub id: i64,
    pub type_id: u8,
}

pub(super) struct ThriftCursor<'a> {
    bytes: &'a [u8],
    position: usize,
    depth: usize,
}

impl<'a> ThriftCursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, depth: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns `None` at the end of the struct.
    #[inline]
    pub fn read_field_header(&mut self, previous_id: i64) -> ThriftResult<Option<FieldHeader>> {
        let byte = self.read_byte()?;
        let id = match (byte >> 4, byte & 15) {
            (_, 0) => return Ok(None),
            (0, _) => (self.read_zigzag()? as i16).into(),
            (delta, _) => previous_id + i64::from(delta),
        };
        Ok(Some(FieldHeader { id, type_id: byte & 15 }))
    }

    /// Returns the type and the number of a list's elements.
    pub fn read_list_header(&mut self) -> ThriftResult<(u8, u64)> {
        let byte = self.read_byte()?;
        Ok((byte & 15, if byte >> 4 == 15 { self.read_varint()? } else { (byte >> 4).into() }))
    }

    /// Calls `read_field` for each field of a struct. It must read or skip the field's value.
    #[inline]
    pub fn read_struct(
        &mut self,
        mut read_field: impl FnMut(&mut Self, FieldHeader) -> ThriftResult,
    ) -> ThriftResult {
        let mut previous_id = 0;
        while let Some(field) = self.read_field_header(previous_id)? {
            read_field(self, field)?;
            previous_id = field.id;
        }
        Ok(())
    }

    /// Reads an integer field that must not be negative.
    pub fn read_count(&mut self, field: FieldHeader) -> ThriftResult<u64> {
        match field.type_id {
            I16..=I64 => self.read_zigzag()?.try_into().or(Err(ThriftError::Invalid)),
            _ => Err(ThriftError::Invalid),
        }
    }

    /// Reads a struct, and returns its non-negative integer field `id`, or 0 without one.
    pub fn read_count_in_struct(&mut self, id: i64) -> ThriftResult<u64> {
        let mut count = 0;
        self.read_struct(|cursor, field| match field.id == id {
            true => cursor.read_count(field).map(|value| count = value),
            false => cursor.skip_value(field.type_id),
        })?;
        Ok(count)
    }

    /// Skips the value of a field.
    pub fn skip_value(&mut self, type_id: u8) -> ThriftResult {
        match type_id {
            BOOL_TRUE | BOOL_FALSE => Ok(()),
            BYTE => self.skip_bytes(1),
            I16..=I64 => self.read_varint().map(drop),
            DOUBLE => self.skip_bytes(8),
            UUID => self.skip_bytes(16),
            BINARY => self.read_varint().and_then(|len| self.skip_bytes(len)),
            LIST..=STRUCT if self.depth < MAX_DEPTH => {
                self.depth += 1;
                self.skip_container(type_id)?;
                self.depth -= 1;
                Ok(())
            }
            _ => Err(ThriftError::Invalid),
        }
    }

    fn skip_container(&mut self, type_id: u8) -> ThriftResult {
        match type_id {
            LIST | SET => {
                let (element_type, len) = self.read_list_header()?;
                (0..len).try_for_each(|_| self.skip_element(element_type))
            }
            MAP => {
                let len = self.read_varint()?;
                let types = if len > 0 { self.read_byte()? } else { 0 };
                (0..len).try_for_each(|_| {
                    self.skip_element(types >> 4)?;
                    self.skip_element(types & 15)
                })
            }
            _ => self.read_struct(|cursor, field| cursor.skip_value(field.type_id)),
        }
    }

    /// Unlike a boolean field, a boolean element takes a byte.
    fn skip_element(&mut self, type_id: u8) -> ThriftResult {
        self.skip_value(if matches!(type_id, BOOL_TRUE | BOOL_FALSE) { BYTE } else { type_id })
    }

    /// Reads an unsigned LEB128 integer.
    #[inline]
    pub fn read_varint(&mut self) -> ThriftResult<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.read_byte()?;
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(ThriftError::Invalid)
    }

    /// Reads a signed integer.
    pub fn read_zigzag(&mut self) -> ThriftResult<i64> {
        self.read_varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    fn read_byte(&mut self) -> ThriftResult<u8> {
        self.skip_bytes(1)?;
        Ok(self.bytes[self.position - 1])
    }

    #[inline]
    fn skip_bytes(&mut self, len: u64) -> ThriftResult {
        let end = len.saturating_add(self.position as u64);
        if end > self.bytes.len() as u64 {
            return Err(ThriftError::Truncated(end));
        }
        self.position = end as usize;
        Ok(())
    }
}
