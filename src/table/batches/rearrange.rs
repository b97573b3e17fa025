//! Gives rows another schema that has the same columns, in any order and with any field ids. It copies no value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use arrow::error::ArrowError;
use foldhash::HashMap;

/// Columns are matched by name, at every depth. Fails if `rows` lack one, or have it with another type.
pub fn rearrange(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    if rows.schema_ref() == schema {
        return Ok(rows);
    }
    let columns = members(rows.schema_ref().fields(), rows.columns(), schema.fields())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options)
}

fn members(fields: &Fields, arrays: &[ArrayRef], wanted: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
    let by_name = HashMap::from_iter(fields.iter().map(|field| field.name()).zip(arrays));
    let member = |field: &FieldRef| match by_name.get(field.name()) {
        Some(array) => as_type(array, field.data_type()),
        None => Err(ArrowError::SchemaError(format!("the rows lack the column `{}`", field.name()))),
    };
    wanted.iter().map(member).collect()
}

fn as_type(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), wanted) {
        (DataType::Struct(_), DataType::Struct(fields)) => Arc::new(as_struct(array.as_struct(), fields)?),
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let items = as_type(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) if let DataType::Struct(parts) = entry.data_type() => {
            let map = array.as_map();
            let entries = as_struct(map.entries(), parts)?;
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, *is_sorted)?)
        }
        _ => array.clone(),
    })
}

fn as_struct(array: &StructArray, wanted: &Fields) -> Result<StructArray, ArrowError> {
    let arrays = members(array.fields(), array.columns(), wanted)?;
    StructArray::try_new_with_length(wanted.clone(), arrays, array.nulls().cloned(), array.len())
}
