//! Divides the rows of many batches among their owners, with one copy.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use itertools::Itertools;
use rayon::prelude::*;

use super::blocks::Blocks;
use super::deal::Deal;
use super::sparse::{build, unless_absent};
use crate::runtime::Result;

/// The most that [`divide`] takes for each row and list item, beside its copy. It may be far more than a value takes.
const WORKING_BYTES: usize = 24;

/// The memory that [`divide`] needs to work out where `rows` go.
pub fn working_bytes(rows: &RecordBatch) -> usize {
    fn items(array: &dyn Array) -> usize {
        match array.data_type() {
            DataType::Struct(_) => array.as_struct().columns().iter().map(|member| items(member)).sum(),
            DataType::List(_) => array.as_list::<i32>().values().len() + items(array.as_list::<i32>().values()),
            DataType::Map(..) => items(array.as_map().entries()),
            _ => 0,
        }
    }
    WORKING_BYTES * (rows.num_rows() + rows.columns().iter().map(|column| items(column)).sum::<usize>())
}

/// `parts` are batches of one schema, each with a small number for the owner of each of its rows. Gives each owner's
/// rows, in their order.
pub fn divide(parts: &[(&RecordBatch, &[u32])]) -> Result<Vec<(u32, RecordBatch)>> {
    let batches = parts.iter().map(|&(batch, _)| batch).collect_vec();
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    assert!(parts.iter().all(|(batch, owners)| batch.num_rows() == owners.len()), "each row has one owner");
    // Below, an owner is an index into these, since few of all possible ones may have rows.
    let mut numbers = Vec::new();
    let mut indexes = Vec::new();
    let mut index_of = |&number: &u32| {
        indexes.resize(indexes.len().max(number as usize + 1), None);
        *indexes[number as usize].get_or_insert_with(|| {
            numbers.push(number);
            numbers.len() as u32 - 1
        })
    };
    let owners = parts.iter().map(|(_, owners)| owners.iter().map(&mut index_of).collect()).collect();
    let deal = Deal::new(owners, numbers.len());

    let measure = |index| unless_absent(&batches, index).map(|arrays| (deal.bytes_unless_absent(&arrays), arrays));
    let columns: Vec<_> = (0..first.num_columns()).into_par_iter().map(measure).collect();
    let bytes_of = |owner: usize| columns.iter().flatten().map(|(bytes, _)| bytes[owner]).sum();
    let blocks = Blocks::new((0..numbers.len()).map(bytes_of));
    let columns = columns
        .par_iter()
        .map(|column| column.as_ref().map(|(bytes, arrays)| deal.arrays(arrays, blocks.room(bytes))).transpose());
    let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
    let batch = |(owner, number): (usize, u32)| {
        let share = |index: usize| columns[index].as_ref().map(|shares| Ok(shares[owner].clone()));
        Ok((number, build(first, deal.count_of(owner), share)?))
    };
    numbers.into_iter().enumerate().map(batch).collect()
}

#[cfg(test)]
mod tests {
    use arrow::compute::{concat_batches, filter_record_batch};
    use iceberg::spec::FormatVersion;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use serde_json::{Value, json};

    use super::*;
    use crate::table::batches::sparse::{is_absent, memory_bytes, share_nulls};
    use crate::table::fixture::{self, batch, schema};

    const NESTED: &str = r#"{"type":"struct","fields":[{"id":50,"name":"a","required":true,"type":"string"},
        {"id":51,"name":"m","required":false,"type":
            {"type":"map","key-id":52,"key":"string","value-id":53,"value-required":true,"value":"long"}}]}"#;
    const LISTS: &str = r#"{"type":"list","element-id":54,"element-required":false,"element":
        {"type":"list","element-id":55,"element-required":false,"element":"string"}}"#;

    /// Each field is there with that `chance`.
    fn row(random: &mut StdRng, chance: f64) -> Value {
        let number = random.random_range(0..100_usize);
        let text = "né".repeat(number % 40);
        let fields = [
            ("int", json!(number)),
            ("double", json!(number as f64 / 4.0)),
            ("flag", json!(number % 3 == 0)),
            ("decimal", json!(number)),
            ("text", json!(text)),
            ("nested", json!({"a": text, "m": {"k": number}})),
            ("lists", json!(vec![json!([text, null, "x"]); number % 3])),
        ];
        fields.into_iter().filter(|_| random.random_bool(chance)).collect()
    }

    #[test]
    fn each_owner_gets_the_rows_that_a_filter_would_pick() {
        let columns = [("int", "int"), ("double", "double"), ("flag", "boolean"), ("decimal", "decimal(30,2)")];
        let columns = [&columns[..], &[("text", "string"), ("nested", NESTED), ("lists", LISTS)]].concat();
        let table = fixture::table(schema(&columns), &[], FormatVersion::V2);
        for seed in 0..100 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut part = |_| {
                let (count, chance) = (random.random_range(2..40), [0.0, 0.1, 0.7, 1.0][random.random_range(0..4)]);
                let rows = share_nulls(batch(&table, (0..count).map(|_| row(&mut random, chance)).collect_vec()));
                let skipped = usize::from(random.random_bool(0.1));
                let owners = (skipped..count).map(|_| 3 * random.random_range(0..5)).collect::<Vec<u32>>();
                (rows.unwrap().slice(skipped, count - skipped), owners)
            };
            let parts = (0..1 + seed % 4).map(&mut part).collect_vec();
            let all = concat_batches(parts[0].0.schema_ref(), parts.iter().map(|(rows, _)| rows)).unwrap();
            let owners = parts.iter().flat_map(|(_, owners)| owners.clone()).collect_vec();
            let picked = |own| filter_record_batch(&all, &owners.iter().map(|&owner| Some(owner == own)).collect());
            let expected = owners.iter().unique().map(|&owner| (owner, picked(owner).unwrap())).collect_vec();

            let divided = divide(&parts.iter().map(|(rows, owners)| (rows, &owners[..])).collect_vec()).unwrap();

            assert_eq!(divided, expected, "seed {seed}");
            divided.iter().flat_map(|(_, rows)| rows.columns()).for_each(|it| it.to_data().validate_full().unwrap());
        }
    }

    #[test]
    fn the_working_memory_counts_the_items_of_lists_at_every_depth() {
        let table = fixture::table(schema(&[("lists", LISTS)]), &[], FormatVersion::V2);
        let rows = batch(&table, [json!({"lists": [["a", "b"], ["c"]]}), json!({})]);
        assert_eq!(working_bytes(&rows), (2 + 2 + 3) * WORKING_BYTES);
    }

    #[test]
    fn an_owner_holds_no_memory_for_the_columns_of_others() {
        let table = fixture::table(schema(&[("a", "long"), ("b", "long"), ("c", "long")]), &[], FormatVersion::V2);
        let rows =
            batch(&table, (0..2000).map(|row| if row % 2 == 0 { json!({"b": 1}) } else { json!({"a": 1, "c": 1}) }));
        let owners = (0..2000).map(|row| row % 2).collect_vec();

        let divided = divide(&[(&rows, &owners)]).unwrap();

        let (_, rows) = &divided[1];
        let [first, last] = [0, 2].map(|index| rows.column(index).to_data().buffers()[0].as_ptr().addr());
        assert!(is_absent(rows.column(1)) && (16_000..17_000).contains(&memory_bytes(rows)));
        assert_eq!(first.abs_diff(last), 8000, "the two columns are neighbours in one block");
    }
}
