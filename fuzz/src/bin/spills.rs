//! A spill round-trips its records. After corruption it returns them or a `LostSpill` error.
#![no_main]

use std::fs;

use mr_core::{Buffer, ErrorKind, Result};
use mr_runner::internals::create_local_storage;
use mr_runner::internals::{SegmentReader, Spill, SpillFile, SpillWriter, record};

type Records = Vec<(Vec<u8>, Vec<u8>)>;

fn write(partitions: &[Records], compress: bool) -> Result<Spill> {
    let mut writer = SpillWriter::create(
        &*create_local_storage(),
        mr_fuzz::create_temporary_path("map.spill"),
        compress,
    )?;
    for records in partitions {
        for (key, value) in records {
            let mut bytes = Buffer::default();
            let len = record::write_record_header(
                bytes.room(record::MAX_HEADER_LEN),
                key.len(),
                value.len(),
            );
            bytes.advance(len);
            bytes.append(key);
            bytes.append(value);
            writer.push(bytes.padded(), bytes.len())?;
        }
        writer.end_segment(0)?;
    }
    writer.finish()
}

fn read(spill: &Spill, partition: usize) -> Result<Records> {
    let mut records = Vec::new();
    if let Some(segment) = SpillFile::new(&create_local_storage(), spill).segment(partition)? {
        let mut reader = SegmentReader::new(segment, partition.is_multiple_of(2))?;
        while reader.next_block()? {
            let (block, mut at) = (&reader.block, record::RecordSpan::default());
            while at.end < block.len() {
                at = record::RecordSpan::at(block, at.end);
                records.push((block[at.key..at.value].to_vec(), block[at.value..at.end].to_vec()));
            }
        }
    }
    Ok(records)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [flags, high, low, len, rest @ ..] = bytes else { return };
    // Some values are repeated until they fill a block.
    let record = |bytes: &[u8]| {
        let (key, value) = bytes.split_at(bytes.len() / 2);
        let repeat_count = if key.starts_with(b"big") { 40_000 / value.len() } else { 1 };
        (key.to_vec(), value.repeat(repeat_count))
    };
    let (patch, rest) = rest.split_at(rest.len().min(*len as usize));
    let records =
        |bytes: &[u8]| bytes.split(|&byte| byte == 1).skip(1).take(8).map(record).collect();
    let partitions: Vec<Records> = rest.splitn(3, |&byte| byte == 0).map(records).collect();
    let spill = write(&partitions, flags & 1 != 0).unwrap();
    for (partition, records) in partitions.iter().enumerate() {
        assert_eq!(&read(&spill, partition).unwrap(), records);
    }

    let mut file = fs::read(&spill.path).unwrap();
    let at = (usize::from(u16::from_be_bytes([*high, *low])) * file.len()) >> 16;
    match flags >> 1 & 3 {
        0 => file.truncate(at),
        1 => drop(file.splice(at..at, patch.iter().copied())),
        2 => file.copy_within(at.., 0),
        _ => file[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = *new),
    }
    fs::write(mr_fuzz::create_temporary_path("map.spill"), file).unwrap();
    for (partition, records) in partitions.iter().enumerate() {
        match read(&spill, partition) {
            Ok(actual) => assert_eq!(&actual, records),
            Err(error) => assert!(matches!(error.kind(), ErrorKind::LostSpill(_)), "{error}"),
        }
    }
});
