//! Finds the latest state from which a run can resume.
//!
//! A replay cannot return to a job that `main` has passed. So before it starts, the journal is
//! truncated to its longest prefix in which every input is unchanged and every step is either intact
//! or released. Truncation removes release entries too, which invalidates their deleted steps.

use std::collections::HashMap;
use std::path::PathBuf;

use mr_core::format::InputFile;
use mr_core::{ErrorKind, Result};
use serde::de::IgnoredAny;

use crate::checkpoint::journal::{EventId, Journal, JournalEntry, Listing};
use crate::checkpoint::step_outcome::StepOutcome;
use crate::plan::Plan;
use crate::plan::sorted_runs::load_spills;
use crate::runtime::context::RunContext;
use crate::shuffle::spill::reader::SpillFile;
use crate::storage::{listing, metadata_file};
use crate::sys::signals;

/// Truncates the journal, and completes the deletions that an earlier run had begun.
pub fn roll_back_journal(context: &RunContext) -> Result {
    let journal = Journal::new(context.storage(), &context.scratch.root);
    let entries = journal.read_entries()?;
    let releases: HashMap<_, _> = (entries.iter().enumerate())
        .filter_map(|(index, (entry, _))| match entry {
            JournalEntry::Released(sequence, step) => Some((*sequence, (index, step))),
            _ => None,
        })
        .collect();
    let find_release = |event: &EventId, valid_count: usize| {
        releases.get(&event.sequence).filter(|(index, _)| *index < valid_count).map(|it| it.1)
    };

    // An entry's validity depends only on later entries, so one backward pass finds the prefix.
    let mut valid_count = entries.len();
    for (index, (entry, _)) in entries.iter().enumerate().rev() {
        signals::check()?;
        let is_valid = match entry {
            JournalEntry::Finished(event) => match find_release(event, valid_count) {
                Some(step) => step.verify_files(context.storage()),
                None => is_step_intact(context, event)?,
            },
            JournalEntry::Dependency(listing) => {
                listing.as_ref().is_some_and(|it| is_listing_unchanged(context, it))
            }
            JournalEntry::Memoized(..) | JournalEntry::Released(..) => true,
        };
        if !is_valid {
            valid_count = index;
        }
    }
    let entries = &entries[..valid_count];
    journal.truncate(entries.last().map_or(0, |(_, end)| *end))?;
    for (entry, _) in entries {
        if let JournalEntry::Finished(event) = entry
            && let Some(step) = find_release(event, valid_count)
        {
            step.delete_files(&context.scratch, &event.to_string())?;
        }
    }
    Ok(())
}

fn is_step_intact(context: &RunContext, event: &EventId) -> Result<bool> {
    let (storage, directory) = (context.storage(), context.scratch.root.join(event.to_string()));
    let plan: Option<IgnoredAny> = metadata_file::load(storage, &directory.join(Plan::FILE_NAME))?;
    let outcome = metadata_file::load(storage, &directory.join(StepOutcome::FILE_NAME))?;
    let Some(outcome @ StepOutcome { .. }) = plan.and(outcome) else { return Ok(false) };
    // Parts have been verified with their commit records, but spills only have block checksums.
    let (spills, partition_count) = load_spills(&outcome.side_outputs).unwrap_or_default();
    for spill in spills {
        signals::check()?;
        match SpillFile::new(&context.scratch.storage, &spill).verify_blocks(partition_count) {
            Err(error) if matches!(error.kind(), ErrorKind::LostSpill(_)) => {
                storage.remove_if_exists(&spill.path)?;
            }
            result => result?,
        }
    }
    outcome.has_all_files(storage)
}

fn is_listing_unchanged(context: &RunContext, listing: &Listing) -> bool {
    let paths = Vec::from_iter(listing.paths.iter().map(PathBuf::from));
    // The listing in `main` reports any error.
    describe_listing(context, &paths, listing.include_hidden).as_ref() == Some(listing)
}

/// Lists `paths`. Returns `None` if that fails, as it does for a pipe.
pub fn describe_listing(
    context: &RunContext,
    paths: &[PathBuf],
    include_hidden: bool,
) -> Option<Listing> {
    let files: Vec<InputFile> =
        listing::list_regular_files(context.storage(), paths, include_hidden).ok()?;
    let fingerprint = metadata_file::compute_fingerprint(0, &files).ok()?;
    Some(Listing { paths: paths.iter().map(Into::into).collect(), include_hidden, fingerprint })
}
