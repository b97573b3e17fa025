//! Writes a file again with some columns encoded anew, and copies the others as they are.
//!
//! Compressing is most of the cost of a rewrite, so converting one column of many is far cheaper this way.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use itertools::Itertools;
use parquet::file::metadata::ParquetMetaData;

use super::copy::{fetch_chunks, have_same_ids, is_alike, is_own};
use super::encoder::ParquetEncoder;
use super::format::ParquetFormat;
use super::reader::{ParquetFile, read};
use crate::runtime::{Context, Error, Result, cpu};
use crate::table::manifest::DataFile;
use crate::table::naming::{FileKind, new_location};
use crate::table::snapshot::LiveFile;
use crate::table::{ContentFile, Table};

/// Each column that is encoded has a codec of its own for the whole row group.
const MOST_ENCODED_COLUMNS: usize = 16;

/// A change of schema in which a column that keeps its field id keeps its values.
pub trait ColumnMigration: Send + Sync {
    /// Makes the columns `wanted` from `rows`, which have all former columns but those that are copied.
    fn columns(&self, rows: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch>;
}

/// Takes files from the current schema of `base` to that of `evolved`.
pub struct Recoder<'a> {
    pub base: &'a Table,
    pub evolved: &'a Table,
    pub migration: &'a Arc<dyn ColumnMigration>,
    /// A row group is held whole, and twice, while it is copied.
    pub most_row_group_bytes: usize,
}

impl Recoder<'_> {
    /// Gives a file with the same rows in the same places, or `None` if `file` must be decoded whole.
    pub async fn recode(&self, file: &LiveFile) -> Result<Option<ContentFile>> {
        if !is_own(self.base, file.file()) {
            return Ok(None);
        }
        let doing = format!("rewriting {}", file.file().file_path());
        let format = Arc::new(ParquetFormat::data(self.evolved)?);
        let source = ParquetFile::open(&self.base.storage, file.file()).await.context(&doing)?;
        let footer = source.whole_footer().await.context(&doing)?;
        let origins = origins(&format, file.file(), &footer);
        let is_too_large =
            footer.row_groups().iter().any(|it| it.compressed_size() as usize > self.most_row_group_bytes);
        let encoded_leaves = origins.iter().positions(Option::is_none).collect_vec();
        if is_too_large || !(1..=MOST_ENCODED_COLUMNS).contains(&encoded_leaves.len()) {
            return Ok(None);
        }
        let encoded = encoded_leaves.iter().map(|&leaf| format.parquet.get_column_root_idx(leaf)).dedup();
        let encoded: Arc<[usize]> = encoded.collect();
        let wanted = Arc::new(format.arrow.project(&encoded)?);
        let mut batches = read(self.base, file.spec_id, file.file(), &self.former_columns(&encoded), None).await?;

        let location = new_location(self.evolved, FileKind::Data);
        let mut upload = self.evolved.storage.upload(&location)?;
        let mut encoder = ParquetEncoder::new(format.clone())?;
        let copied = format.leaves.iter().zip(&origins).filter(|(_, origin)| origin.is_some());
        encoder.add_nans(copied.filter_map(|(leaf, _)| Some((leaf.id, file.file().statistics().nan_count(leaf.id)?))));
        let mut leftover = None;
        for (index, group) in footer.row_groups().iter().enumerate() {
            let mut missing = group.num_rows() as usize;
            while missing > 0 {
                let next = if leftover.is_some() { leftover.take() } else { batches.try_next().await? };
                let batch: RecordBatch =
                    next.ok_or_else(|| Error::permanent(format_args!("{doing}: it ends early")))?;
                let rows = batch.slice(0, missing.min(batch.num_rows()));
                leftover = (batch.num_rows() > missing).then(|| batch.slice(missing, batch.num_rows() - missing));
                missing -= rows.num_rows();
                let migration = self.migration.clone();
                let wanted = wanted.clone();
                let encoded = encoded.clone();
                let encode =
                    move || encoder.encode_some(&encoded, &migration.columns(&rows, &wanted)?).map(|()| encoder);
                encoder = cpu::run(encode).await?;
            }
            let columns = origins.iter().flatten().copied().collect_vec();
            let mut chunks = fetch_chunks(&source, &footer, index, &columns).await.context(&doing)?.into_iter();
            let copies = origins.iter().map(|origin| origin.and_then(|_| chunks.next())).collect();
            encoder = cpu::run(move || encoder.end_with_copies(copies).map(|()| encoder)).await.context(&doing)?;
            upload.write(encoder.take_output()).await?;
        }
        let (rest, written) = cpu::run(move || encoder.finish()).await.context(&doing)?;
        upload.finish(vec![rest]).await?;
        let DataFile { partition, sort_order_id, .. } = file.file().clone();
        let written = DataFile { file_path: location.into(), partition, sort_order_id, ..written };
        Ok(Some(ContentFile { spec_id: file.spec_id, file: written }))
    }

    /// The field ids of the former columns that are not copied, if the new ones at `encoded` are not.
    fn former_columns(&self, encoded: &[usize]) -> Vec<i32> {
        let [former, present] = [self.base, self.evolved].map(|it| it.metadata.current_schema().as_struct().fields());
        let copied = (0..).zip(present).filter(|(index, _)| !encoded.contains(index)).map(|(_, field)| field.id);
        let copied: foldhash::HashSet<i32> = copied.collect();
        former.iter().map(|field| field.id).filter(|id| !copied.contains(id)).collect()
    }
}

/// For each Parquet column of `format`, the one in the file that it can be copied from. A top-level column is copied whole
/// or not at all.
fn origins(format: &ParquetFormat, file: &DataFile, footer: &ParquetMetaData) -> Vec<Option<usize>> {
    let stored = footer.file_metadata().schema_descr().columns();
    let stored: HashMap<_, _> = stored.iter().enumerate().map(|(index, column)| (column.path(), index)).collect();
    let origin = |leaf: usize| {
        let wanted = &format.parquet.columns()[leaf];
        let index = *stored.get(wanted.path())?;
        let has_nan_count =
            !format.leaves[leaf].counts_nans() || file.statistics().nan_count(format.leaves[leaf].id).is_some();
        let are_alike = footer.row_groups().iter().all(|group| is_alike(format, wanted, group.column(index)));
        (has_nan_count && are_alike).then_some(index)
    };
    let mut origins = Vec::new();
    for (_, leaves) in &(0..format.leaves.len()).chunk_by(|&leaf| format.parquet.get_column_root_idx(leaf)) {
        let leaves = leaves.collect_vec();
        let stored_root = |index| footer.file_metadata().schema_descr().get_column_root(index);
        let found: Option<Vec<usize>> = leaves.iter().map(|&leaf| origin(leaf)).collect();
        match found.filter(|found| have_same_ids(format.parquet.get_column_root(leaves[0]), stored_root(found[0]))) {
            Some(found) => origins.extend(found.into_iter().map(Some)),
            None => origins.extend(leaves.iter().map(|_| None)),
        }
    }
    origins
}
