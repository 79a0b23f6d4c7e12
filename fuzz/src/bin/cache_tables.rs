//! A table returns what was written to it. Corrupt bytes cause an error or lookup misses.
#![no_main]

use std::collections::BTreeMap;

use mr_distcache::{ShardWriter, ShardedTable};
use mr_fuzz as _;

type Groups<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

fn write(groups: &Groups) -> mr_core::Result<Vec<u8>> {
    let (mut writer, mut shard) = (ShardWriter::new(0), Vec::new());
    let mut out = |bytes: &[u8]| {
        shard.extend(bytes);
        Ok(())
    };
    for (key, values) in groups {
        writer.key(key);
        values.iter().try_for_each(|value| writer.value(value, &mut out))?;
    }
    writer.finish(out)?;
    // The cache verifies and strips the checksum before it opens a table.
    shard.truncate(shard.len() - 8);
    Ok(shard)
}

fn read<'t>(table: &'t ShardedTable<&[u8]>) -> Groups<'t> {
    let groups = table.groups(0..table.slots()).map(|group| group.read());
    groups.map(|(key, values)| (key, values.collect())).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [position, len, rest @ ..] = bytes else { return };
    let (patch, rest) = rest.split_at(rest.len().min(*len as usize));
    let mut groups = Groups::new();
    for pair in rest.split(|&byte| byte == b'\n') {
        let (key, value) = pair.split_at(pair.len() / 2);
        groups.entry(key).or_default().push(value);
    }
    let mut shard = write(&groups).unwrap();
    let table = ShardedTable::new([&shard[..]]).unwrap();
    assert_eq!(read(&table), groups);
    for key in groups.keys().chain([&patch]) {
        assert_eq!(
            table.get(key).collect::<Vec<_>>(),
            groups.get(key).cloned().unwrap_or_default()
        );
    }

    // Counted from the end, where the footer and the slots are.
    let start = shard.len().saturating_sub(*position as usize);
    shard[start..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = *new);
    for table in [&shard[..], bytes].into_iter().flat_map(|it| ShardedTable::new([it, it])) {
        for key in read(&table).keys().chain(groups.keys()) {
            let mut probe = table.probe(key);
            probe.aim();
            assert!(probe.finish(key).is_none_or(|(slot, _)| slot < table.slots()));
        }
    }
});
