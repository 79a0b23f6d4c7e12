//! PageRank over a table of links with the columns `from` and `to`: a pipeline that repeats
//! one step until a counter shows that the ranks have converged.
//!
//! The links are partitioned once. A round merges them with the previous round's shuffle, and emits
//! the next one, so it has no mapper and writes no rows.
//!
//! ```text
//! cargo run --release --example pagerank -- links.csv -o ranks
//! ```

use std::collections::BTreeSet;
use std::process::ExitCode;

use mr_runner::{Inputs, Job, Result, Run, chain_fn, map_fn, reduce_fn};
use serde::{Deserialize, Serialize};

/// The sum of all ranks. Ranks are fixed-point integers, so addition is associative and they fit in
/// counters.
const TOTAL_RANK: u64 = 1 << 57;
/// The damping factor: the percentage of a page's rank that its links distribute.
const DAMPING_PERCENT: u64 = 85;
/// The ranks have converged when the L1 norm of a round's change is below this.
const TOLERANCE: u64 = TOTAL_RANK / 1_000_000;

#[derive(Deserialize)]
struct Link {
    from: String,
    to: String,
}

/// Part of what is known about a page. The sum of its parts is the whole.
#[derive(Default, Serialize, Deserialize)]
struct Page {
    links: Vec<String>,
    /// The rank that the last round computed.
    rank: u64,
    /// The rank that links have contributed since.
    received: u64,
}

impl Page {
    fn add(&mut self, mut part: Self) {
        self.links.append(&mut part.links);
        self.rank += part.rank;
        self.received += part.received;
    }
}

fn compute_pagerank(run: &Run, inputs: Inputs) -> Result {
    let by_source = map_fn(|link: &Link, out| {
        out.emit(link.from.as_str(), Some(link.to.clone()))?;
        // A page that links to nothing is still a page.
        out.emit(&link.to, None)
    });
    let gather_links = reduce_fn(|name: &str, targets, out| {
        out.count("pages", 1);
        out.write(&(name, BTreeSet::<String>::from_iter(targets.flatten())))
    });
    let pages = Job::new(gather_links).map(run.input(inputs.paths)?, by_source).keep(run)?;
    let by_name = map_fn(|(name, links): &(String, Vec<String>), out| {
        out.emit(name.as_str(), Page { links: links.clone(), ..Page::default() })
    });
    let links = run.partition(pages.rows, by_name)?;

    let page_count = pages.counters.get("pages").max(1);
    let start_round = |rank_on_links: u64| {
        // All pages get an equal part of the rank that no link distributes.
        let base_rank = (TOTAL_RANK - rank_on_links) / page_count;
        let distribute_rank = chain_fn(move |name: &str, parts, out| {
            let mut page = Page::default();
            parts.for_each(|part| page.add(part));
            let (rank, link_count) = (base_rank + page.received, page.links.len() as u64);
            let received = (rank / 100 * DAMPING_PERCENT).checked_div(link_count).unwrap_or(0);
            out.count("rank.delta", rank.abs_diff(page.rank));
            out.count("rank.on_links", received * link_count);
            out.emit(name, Page { rank, ..Page::default() })?;
            page.links.iter().try_for_each(|to| out.emit(to, Page { received, ..Page::default() }))
        });
        Job::chain(distribute_rank).merge(&links)
    };
    let mut ranks = start_round(0).combine(Page::add).keep(run)?;
    // Each round's change is at most 85% of the previous one, so this ends within 90 rounds.
    while ranks.counters.get("rank.delta") >= TOLERANCE {
        let round = start_round(ranks.counters.get("rank.on_links")).merge(&ranks);
        ranks = round.combine(Page::add).keep(run)?;
    }
    let write_rank = reduce_fn(|name: &str, parts, out| {
        let rank: u64 = parts.map(|part: Page| part.rank).sum();
        out.write(&(name, rank as f64 / TOTAL_RANK as f64))
    });
    Job::new(write_rank).merge(&ranks).columns(["page", "rank"]).run(run).map(drop)
}

fn main() -> ExitCode {
    mr_runner::main(compute_pagerank)
}

#[test]
fn ranks_solve_the_equations() -> Result {
    // One link is given twice, and c links to nothing.
    let test = mr_runner::testing::Test::new().file("links.csv", "from,to\na,b\na,c\nb,c\na,b\n");
    let mut ranks: Vec<(String, f64)> = test.run(compute_pagerank)?.rows()?;
    ranks.sort_by(|a, b| b.1.total_cmp(&a.1));

    // Nothing links to a, so its rank is the base that every page gets.
    let a = 1.0;
    let b = a + 0.85 * a / 2.0;
    let c = b + 0.85 * b;
    assert_eq!(ranks.len(), 3);
    for ((page, rank), (name, weight)) in ranks.iter().zip([("c", c), ("b", b), ("a", a)]) {
        assert!(page == name && (rank - weight / (a + b + c)).abs() < 1e-5, "{ranks:?}");
    }
    Ok(())
}
