//! Picks the sink that a table's settings call for.

use std::sync::Arc;

use super::{Sink, append, upsert};
use crate::config::{Mode, TableConfig};
use crate::runtime::Result;
use crate::table::data::SharedEncodingPlans;
use crate::table::keys::IndexCache;
use crate::table::{Committer, Table};

/// Opens a sink for one checkpoint of `table`.
pub fn open(
    table: &Table,
    key_field_ids: &[i32],
    config: &Arc<TableConfig>,
    committer: &Committer,
    indexes: &Arc<IndexCache>,
    encoding_plans: &SharedEncodingPlans,
) -> Result<Box<dyn Sink>> {
    if config.mode == Mode::Append || config.is_change_log(table.metadata.current_schema()) {
        append::open(table, encoding_plans)
    } else if config.mode == Mode::History {
        upsert::history::open(table, config, indexes)
    } else if config.order_by.is_some() {
        upsert::ordered::open(table, key_field_ids, config, committer, indexes)
    } else {
        upsert::open_for(table, key_field_ids, config, indexes)
    }
}
