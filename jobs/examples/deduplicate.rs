//! Removes near-duplicates from JSON Lines documents with a `text` field. The first document of each
//! cluster survives, and the output has the survivors byte for byte, in input order.
//! Run it with `cargo run --release --example deduplicate -- corpus/ -o unique`.

use std::process::ExitCode;
use std::sync::LazyLock;

use mr_runner::{
    Cogrouped, Counters, Input, Inputs, Job, Position, Result, Run, WithRaw, map_fn, reduce_fn,
    signature, words,
};
use serde::Deserialize;
use twox_hash::{XxHash3_64, XxHash3_128};

/// Two texts share a band with the probability `1 - (1 - s^8)^14`, where `s` is the Jaccard
/// similarity of their shingles: 5% at 0.5, 92% at 0.8.
const BAND_COUNT: usize = 14;
const BAND_LEN: usize = 8;
const SHINGLE_WORDS: usize = 5;

#[derive(Deserialize)]
struct Document<'a> {
    text: &'a str,
}

/// A document's file index and offset, so that the corpus needs no unique field.
type Id = u128;

fn get_id(position: Position) -> Id {
    (position.file as Id) << 64 | Id::from(position.offset)
}

/// Returns a hash of each band of the text's MinHash signature. Letter case is ignored.
fn hash_bands(text: &str) -> [u128; BAND_COUNT] {
    let hash_word = |word: &str| XxHash3_64::oneshot(word.as_bytes());
    let word_hashes: Vec<u64> = words(&text.to_lowercase()).map(hash_word).collect();
    let mut signature = [u32::MAX; BAND_COUNT * BAND_LEN];
    for shingle in word_hashes.windows(word_hashes.len().clamp(1, SHINGLE_WORDS)) {
        let hash = XxHash3_64::oneshot(bytemuck::cast_slice(shingle)) as u32;
        for (minimum, multiplier) in signature.iter_mut().zip(&*MULTIPLIERS) {
            *minimum = hash.wrapping_mul(*multiplier).min(*minimum);
        }
    }
    let get_band = |index| bytemuck::cast_slice(&signature[index * BAND_LEN..][..BAND_LEN]);
    std::array::from_fn(|index| XxHash3_128::oneshot_with_seed(index as u64, get_band(index)))
}

/// Random odd numbers. Multiplication by each permutes the 32-bit hashes.
static MULTIPLIERS: LazyLock<[u32; BAND_COUNT * BAND_LEN]> = LazyLock::new(|| {
    std::array::from_fn(|index| XxHash3_64::oneshot(&index.to_le_bytes()) as u32 | 1)
});

/// Returns an edge from each document to the first one that has one of its bands.
fn find_similar_pairs(run: &Run, corpus: Input) -> Result<Input> {
    let by_band = signature!(Document => u128, Id).map_fn(|document, out| {
        let id = get_id(out.position());
        hash_bands(document.text).into_iter().try_for_each(|band| out.emit(band, id))
    });
    let link = reduce_fn(|_: &u128, mut ids, out| {
        let first: Option<Id> = ids.next();
        ids.try_for_each(|id| out.write(&(id, first)))
    });
    Ok(Job::new(link).map(corpus, by_band).name("bands").keep(run)?.rows)
}

/// Rewires the edges until each leads to the first document of its connected component, by the
/// large-star and small-star operations of Kiveris et al. (2014). Rounds are O(log² n).
fn find_components(run: &Run, mut edges: Input) -> Result<Input> {
    let both_ways =
        map_fn(|&(a, b): &(Id, Id), out| out.emit(&a, b).and_then(|()| out.emit(&b, a)));
    let large_star = signature!(Id, Id => Id, Id).sort_values().chain_fn(|id, neighbors, out| {
        let mut neighbors = neighbors.peekable();
        let first = neighbors.peek().map_or(id, |&first| first.min(id));
        neighbors.filter(|&other| other > id).try_for_each(|other| {
            out.count("rewired", u64::from(first != id));
            out.emit(other, first)
        })
    });
    let small_star = signature!(Id, Id).sort_values().reduce_fn(|id, mut neighbors, out| {
        let Some(first) = neighbors.next() else { return Ok(()) };
        out.write(&(id, first))?;
        neighbors.filter(|&other| other != first).try_for_each(|other| {
            out.count("rewired", 1);
            out.write(&(other, first))
        })
    });
    loop {
        let round = Job::chain(large_star.clone()).map(edges, both_ways.clone());
        let kept = round.reduce(small_star.clone()).name("components").keep(run)?;
        if kept.counters.get("rewired") == 0 {
            return Ok(kept.rows);
        }
        edges = kept.rows;
    }
}

fn deduplicate(run: &Run, inputs: Inputs) -> Result<Counters> {
    let corpus = run.input(inputs.paths)?;
    let duplicates = find_components(run, find_similar_pairs(run, corpus.clone())?)?;
    let by_duplicate = map_fn(|(id, _): &(Id, Id), out| out.emit(id, ()));
    let by_position = signature!(WithRaw<Document> => Id, &[u8])
        .map_fn(|document, out| out.emit(get_id(out.position()), document.raw));
    let anti_join = signature!(Id, Cogrouped<&[u8], ()>).reduce_fn(|_, values, out| {
        let (mut documents, mut duplicates) = values.split();
        match (documents.next(), duplicates.next()) {
            (Some(raw), None) => out.write_json(raw),
            _ => Ok(()),
        }
    });
    let job = Job::new(anti_join).map_left(corpus, by_position).map_right(duplicates, by_duplicate);
    job.total_order().name("survivors").run(run)
}

fn main() -> ExitCode {
    mr_runner::main(deduplicate)
}

#[cfg(test)]
#[path = "deduplicate/tests.rs"]
mod tests;
