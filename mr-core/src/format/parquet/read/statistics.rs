//! Converts the statistics of a column chunk, or those of its pages, to typed bounds.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::page_index::index_reader::decode_column_index;

use super::catch_parquet_panic;
use super::chunk::{read_index, read_page_locations};
use super::column::{ColumnPlan, Leaf};
use super::footer::{Footer, RowGroup};
use crate::format::filter::statistics::ColumnStatistics;
use crate::{ArrowColumn, Result, Type, ValueRef};

/// The statistics of one column over consecutive zones of a row group: its pages, or all of it.
pub(super) struct ZoneMap {
    zones: Vec<Zone>,
    /// The minimum and the maximum of each zone. An unknown one is NULL.
    bounds: Option<[ArrowColumn; 2]>,
    is_float: bool,
}

struct Zone {
    /// The index in the row group of the row after the zone.
    end_row: usize,
    null_count: Option<u64>,
    nan_count: Option<u64>,
}

impl ZoneMap {
    /// Returns the statistics in the footer, if the chunk has any.
    pub fn from_chunk(footer: &Footer, group: &RowGroup, plan: &ColumnPlan) -> Option<Self> {
        let leaf = find_flat_leaf(group, plan)?;
        let statistics = group.metadata.column(leaf.index).statistics()?;
        let (null_count, nan_count) = (statistics.null_count_opt(), statistics.nan_count_opt());
        let zones = vec![Zone { end_row: group.row_count(), null_count, nan_count }];
        let is_deprecated = statistics.is_min_max_deprecated();
        Some(Self::new(footer, leaf, zones, is_deprecated, |converter| {
            let groups = [&group.metadata];
            Ok([converter.row_group_mins(groups)?, converter.row_group_maxes(groups)?])
        }))
    }

    /// Reads the statistics in the page index, if the chunk has a valid one.
    pub fn read_pages(
        footer: &Footer,
        group: &RowGroup,
        plan: &ColumnPlan,
    ) -> Result<Option<Self>> {
        let Some(leaf) = find_flat_leaf(group, plan) else { return Ok(None) };
        let (file, chunk) = (footer.file(), group.metadata.column(leaf.index));
        let Some(bytes) = read_index(file, chunk.column_index_range())? else { return Ok(None) };
        let locations = read_page_locations(file, chunk, group.row_count())?;
        let index = catch_parquet_panic(|| Ok(decode_column_index(&bytes, chunk.column_type())?));
        let (Some(locations), Ok(index)) = (locations, index) else { return Ok(None) };
        let page_count = locations.len();
        let lens =
            [index.null_counts(), index.nan_counts()].map(|it| it.map_or(page_count, Vec::len));
        if index.num_pages() != page_count as u64 || lens != [page_count; 2] {
            return Ok(None);
        }
        let create_zone = |page: usize| Zone {
            end_row: locations
                .get(page + 1)
                .map_or(group.row_count(), |it| it.first_row_index as _),
            null_count: index.null_count(page).and_then(|count| count.try_into().ok()),
            nan_count: index.nan_count(page).and_then(|count| count.try_into().ok()),
        };
        let zones = (0..page_count).map(create_zone).collect();
        let mut pages = PageIndexBuilder::new(1, leaf.index + 1);
        pages.try_put_column_index(index, 0, leaf.index)?;
        let pages = pages.build();
        Ok(Some(Self::new(footer, leaf, zones, false, |converter| {
            Ok([converter.data_page_mins(&pages, &[0])?, converter.data_page_maxes(&pages, &[0])?])
        })))
    }

    fn new(
        footer: &Footer,
        leaf: &Leaf,
        zones: Vec<Zone>,
        is_deprecated: bool,
        convert_bounds: impl FnOnce(StatisticsConverter) -> ParquetResult<[ArrayRef; 2]>,
    ) -> Self {
        let (file, data_type) = (footer.metadata.file_metadata(), Type::from_arrow(&leaf.field));
        let physical_type = file.schema_descr().column(leaf.index).physical_type();
        let order = file.column_order(leaf.index);
        let convert = || {
            let field = Field::new("", get_bound_type(leaf.field.data_type()), true);
            let converter =
                StatisticsConverter::from_column_index(leaf.index, &field, file.schema_descr())?;
            let [min, max] = convert_bounds(converter)?.map(|it| ArrowColumn::new(it, data_type));
            Ok([min?, max?])
        };
        // Bounds that cannot be decoded only prevent pruning.
        let is_ordered = is_order_reliable(order, is_deprecated, physical_type, data_type);
        let bounds = (is_ordered && leaf.int128.is_none())
            .then(|| catch_parquet_panic(convert).ok())
            .flatten()
            .filter(|bounds| bounds.iter().all(|it| it.array().len() == zones.len()));
        Self { zones, bounds, is_float: matches!(data_type, Type::Float(_)) }
    }

    /// Returns the end of the zone that contains `row`, and the zone's statistics.
    pub fn find_zone(&self, row: usize) -> (usize, ColumnStatistics<'_>) {
        let index = self.zones.partition_point(|zone| zone.end_row <= row);
        let Zone { end_row, null_count, nan_count } = self.zones[index];
        let start_row = index.checked_sub(1).map_or(0, |previous| self.zones[previous].end_row);
        let get_bound = |side: usize| Some(self.bounds.as_ref()?[side].get_value(index));
        let [min, max] = [0, 1].map(|side| get_bound(side).filter(|bound| !bound.is_null()));
        let is_misordered = min.is_some_and(ValueRef::is_stored_below_infinity);
        let [min, max] = [min, max].map(|bound| bound.filter(|_| !is_misordered));
        let may_have_nan = self.is_float && nan_count != Some(0);
        let row_count = (end_row - start_row) as u64;
        (end_row, ColumnStatistics { min, max, null_count, row_count, may_have_nan })
    }
}

/// Returns the plan's leaf, if it has exactly one value for each row.
fn find_flat_leaf<'a>(group: &RowGroup, plan: &'a ColumnPlan) -> Option<&'a Leaf> {
    let leaf = plan.get_value_leaf()?;
    (group.metadata.column(leaf.index).column_descr().max_rep_level() == 0).then_some(leaf)
}

/// A string's bound is read as bytes, because a writer may truncate it within a character.
fn get_bound_type(logical: &DataType) -> DataType {
    match logical {
        DataType::Dictionary(_, values) => get_bound_type(values),
        _ if logical.is_string() => DataType::Binary,
        _ => logical.clone(),
    }
}

/// Whether the writer ordered values as a filter does. Without a declared order, and in the
/// deprecated fields, writers compared everything as signed, even the bytes of strings.
fn is_order_reliable(
    order: ColumnOrder,
    is_deprecated: bool,
    physical_type: PhysicalType,
    data_type: Type,
) -> bool {
    let is_declared = matches!(
        order,
        ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)
            | ColumnOrder::IEEE_754_TOTAL_ORDER
    );
    match physical_type {
        PhysicalType::INT96 => false,
        _ if is_declared && !is_deprecated => true,
        PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => false,
        _ => {
            (is_declared || order == ColumnOrder::UNDEFINED) && !matches!(data_type, Type::UInt(_))
        }
    }
}
