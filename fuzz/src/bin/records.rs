//! A record file gives an error, or the same rows at every split size.
//!
//! A fuzzer cannot guess checksums, so this target writes valid block headers and then corrupts the
//! file.
#![no_main]

use mr_core::Shape;
use mr_core::format::Request;
use mr_fuzz::{read, scan, splits};
use twox_hash::XxHash3_64;

const SCHEMAS: [&[u8]; 2] = [
    br#"{"columns":[{"name":"a","data_type":"Any"}],"named":false}"#,
    br#"{"columns":[{"name":"a","data_type":"Any"},{"name":"b","data_type":{"UInt":64}}],"named":true}"#,
];

fn add_block(file: &mut Vec<u8>, first_row: u64, rows: u64, len: u64, body: &[u8]) {
    let offset = file.len();
    file.extend(b"\xf5\x9c\xe1mr\xfe\xb7\x8d");
    file.extend(
        [first_row, rows, len, XxHash3_64::oneshot(body)].map(u64::to_le_bytes).as_flattened(),
    );
    file.extend(XxHash3_64::oneshot_with_seed(offset as u64, &file[offset..]).to_le_bytes());
    file.extend(body);
}

fn read_rows(file: &[u8], size: usize) -> mr_core::Result<Vec<mr_fuzz::ScannedRecord>> {
    let (mut scan, mut actual) = (scan("in.mrr", file, &Request::new(Shape::Any))?, Vec::new());
    for split in splits(file.len(), size) {
        read(&mut scan, split, &mut actual)?;
    }
    Ok(actual)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, schema, position, flip, rest @ ..] = bytes else { return };
    let mut bodies = rest.split(|&byte| byte == 0xfe);
    let (mut file, mut row) = (b"\x89MRR\x01\0\0\0".to_vec(), 0_u64);
    let known_schema = SCHEMAS.get(*schema as usize % 4).copied();
    let schema = known_schema.or_else(|| bodies.next()).unwrap_or_default();
    add_block(&mut file, 0, 0, schema.len() as u64, schema);
    let empty_len = file.len();
    for block in bodies {
        let [rows, body @ ..] = block else { continue };
        let (rows, len) = match rows {
            0xfd => (u64::MAX - 1, body.len() as u64),
            0xfc => (1, 1 << 40),
            _ => (u64::from(*rows).max(1), body.len() as u64),
        };
        add_block(&mut file, row, rows, len, body);
        row = row.wrapping_add(rows);
    }
    let is_valid = known_schema.is_some() && file.len() == empty_len;
    add_block(&mut file, row, 0, 0, &[]);

    let whole = read_rows(&file, usize::MAX / 2);
    assert!(whole.is_ok() || !is_valid, "{whole:?}");
    assert_eq!(read_rows(&file, *size as usize).ok(), whole.ok());
    let position = *position as usize * file.len() / 256;
    match flip {
        0 => file.truncate(position.max(1)),
        _ => file[position] ^= flip,
    }
    assert!(
        read_rows(&file, *size as usize).is_err(),
        "corruption at byte {position} was not detected"
    );
});
