//! The formats `files` and `raw-files`: each file is one record, with its path and its contents.

use std::sync::Arc;

use super::coding::{Coding, Compression};
use super::compression::signature::HEAD_LEN;
use super::file::InputFile;
use super::filter::Condition;
use super::range_reader::InputOpener;
use super::reader::{InputFormat, Query, Reader};
use super::request::ReadOptions;
use super::scan::projection::Projection;
use super::source::Source;
use super::split::Split;
use crate::{Batch, Column, Error, Field, InputPosition, Kind, Result, Setting, Type, message};

const PATH_COLUMN: usize = 0;
const CONTENTS_COLUMN: usize = 1;

/// Decompresses a file whose extension declares a compression.
pub(super) const FILES: WholeFiles = WholeFiles("files");
/// Decompresses no file.
pub(super) const RAW_FILES: WholeFiles = WholeFiles("raw-files");

/// A format with this name, which only `ReadOptions::format` selects.
pub(super) struct WholeFiles(pub &'static str);

impl InputFormat for WholeFiles {
    fn name(&self) -> &str {
        self.0
    }

    fn has_extension(&self, _: &str) -> bool {
        false
    }

    fn is_typed(&self) -> bool {
        false
    }

    fn open(&self, _: &mut Source, query: &Query) -> Result<Box<dyn Reader>> {
        Ok(Box::new(WholeFileReader { limit: query.record_limit, ..Default::default() }))
    }
}

/// Opens `file` with the decoding that its extension and `options` ask for. If they ask for none,
/// it returns `None` and opens nothing. An archive is never decoded.
pub(super) fn open_decoded(
    opener: &dyn InputOpener,
    file: &InputFile,
    options: &ReadOptions,
) -> Result<Option<Source>> {
    let line_options = [
        (Setting::SkipLines, options.skip_lines > 0),
        (Setting::Comment, options.comment.is_some()),
    ];
    if let Some((setting, _)) = line_options.into_iter().find(|(_, is_set)| *is_set) {
        return Err(Error::usage(message!("{} does not apply to whole files", setting)));
    }
    let is_tar = || {
        file.name.with_extension("").extension().is_some_and(|it| it.eq_ignore_ascii_case("tar"))
    };
    let decompresses = options.format.as_deref() == Some(FILES.0) && file.len > 0;
    let declared = Compression::from_extension(&file.name)
        .filter(|&compression| decompresses && compression != Compression::Zip && !is_tar());
    if declared.is_none() && options.encoding.is_none() {
        return Ok(None);
    }
    let mut source = Source::open_with_coding(opener, file, &Coding::default())?;
    if let Some(compression) = declared
        && Compression::detect(&file.name, &source.bytes_at(0, HEAD_LEN)?) == declared
    {
        source.add_layer(compression)?;
    }
    if let Some(label) = &options.encoding {
        source.transcode(Some(label))?;
    }
    Ok(Some(source))
}

#[derive(Default)]
struct WholeFileReader {
    /// The maximum length of the contents, in bytes.
    limit: usize,
    slots: Vec<(usize, usize)>,
    /// The filter's conditions on the path. A file that fails one is not read.
    path_conditions: Vec<Condition>,
    has_unread_record: bool,
}

impl WholeFileReader {
    /// Reads the file into the empty text of `batch`.
    fn read_contents(&self, source: &mut Source, batch: &mut Batch) -> Result {
        let is_too_long = source.get_range_reader().is_some_and(|(_, len)| len > self.limit as u64)
            || source.read_at(0, self.limit + 1, batch.text_mut())? > self.limit;
        if !is_too_long {
            return Ok(());
        }
        Err(Error::new(message!(
            "the file is longer than the record limit of {} bytes, which a small {} lowers; \
             exclude it with {} on the column path, or read it in another format",
            self.limit,
            Setting::Memory,
            Setting::Filter
        )))
    }
}

impl Reader for WholeFileReader {
    fn columns(&mut self, _: &mut Source) -> Result<Vec<Column>> {
        Ok(vec![Column::new("path", Type::Text), "contents".into()])
    }

    fn project(&mut self, projection: &Projection) -> Result {
        self.slots = projection.slots().collect();
        let conditions = projection.conditions.iter().filter(|(column, _)| *column == PATH_COLUMN);
        self.path_conditions = conditions.map(|(_, condition)| condition.clone()).collect();
        Ok(())
    }

    fn select(&mut self, _: &mut Source, _: Split) -> Result {
        self.has_unread_record = true;
        Ok(())
    }

    fn read(&mut self, source: &mut Source, batch: &mut Batch) -> Result<bool> {
        if !std::mem::take(&mut self.has_unread_record) {
            return Ok(false);
        }
        let layout = Arc::clone(&batch.layout);
        let path = Field::text(layout.path.as_os_str().as_encoded_bytes());
        // The scan removes and counts the row of an excluded file.
        let reads_contents = self.slots.iter().any(|&(_, column)| column == CONTENTS_COLUMN)
            && !self.path_conditions.iter().any(|it| it.excludes_partition(|_| Some(path)));
        if reads_contents {
            self.read_contents(source, batch)?;
        }
        let (row, contents) = (batch.add_row(0), 0..batch.text().len());
        batch.set_raw(row, contents.clone());
        for &(slot, column) in &self.slots {
            if column == PATH_COLUMN {
                batch.set(row, slot, path);
            } else if reads_contents {
                batch.set_range(row, slot, Kind::Text, contents.clone());
            }
        }
        Ok(true)
    }

    fn locate(&mut self, _: &mut Source, _: u64) -> Result<InputPosition> {
        Ok(InputPosition::default())
    }

    fn get_scalar_column(&self) -> Option<usize> {
        Some(CONTENTS_COLUMN)
    }
}
