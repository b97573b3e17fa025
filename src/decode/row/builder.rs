//! Builds rows cell by cell: converts each value, and notes how the schema must change for those that do not fit.
//!
//! One row is open at a time. A bad record's rows are taken back with `truncate`, so it leaves no trace.

use arrow::array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use iceberg::spec::PrimitiveType;

use super::evidence::TypeEvidence;
use super::plan::RowPlan;
use super::rules::FieldTarget;
use super::schema_change::{SchemaChange, too_many_columns};
use super::unchanged::UnchangedColumns;
use crate::config::Mask;
use crate::decode::column::{CELL_BYTES, Cell, ColumnBuilders, ColumnId, ConversionError, ROOT, convert};
use crate::decode::error::{RecordError, RecordResult};
use crate::decode::format::json_text::Scanner;
use crate::decode::limits;
use crate::decode::path::join;
use crate::decode::value::{LogicalType, Scalar, ValueBuffer};

/// The rows of one chunk of records, as far as they are written.
pub struct RowBuilder<'a> {
    pub plan: &'a RowPlan,
    pub builders: ColumnBuilders<'a>,
    /// The number of finished rows.
    rows: usize,
    /// What the current record needs that the schema lacks.
    pub schema_change: SchemaChange,
    /// Whether it may ask for a `schema_change`. If not, a value that needs one is an error.
    pub may_grow: bool,
    pub unchanged: UnchangedColumns,
    /// The name of a top-level field whose JSON the caller wants. Set it before the first row.
    pub watched_field: Option<Box<str>>,
    /// At the first value of that field since the caller last took this.
    pub watched_value: Option<Scanner<'a>>,
    /// The cells of the open row that were reached by another spelling, and so not through their structs.
    respelled: Vec<(ColumnId, usize)>,
    /// The number of cells that the current record has filled.
    cells: usize,
    /// The most that it may fill.
    pub most_cells: usize,
    /// Those of the records before it.
    earlier_cells: usize,
    /// Room for the results of applying a logical type, and of converting.
    read: ValueBuffer,
    converted: Vec<u8>,
}

/// What the current record had done before the open row.
pub struct RowStart {
    cells: usize,
    needs_change: bool,
}

impl<'a> RowBuilder<'a> {
    pub fn new(plan: &'a RowPlan) -> Self {
        Self {
            plan,
            builders: ColumnBuilders::new(&plan.columns),
            rows: 0,
            schema_change: SchemaChange::default(),
            may_grow: plan.may_grow(),
            unchanged: UnchangedColumns::default(),
            watched_field: None,
            watched_value: None,
            respelled: Vec::new(),
            cells: 0,
            most_cells: limits::CELLS,
            earlier_cells: 0,
            read: ValueBuffer::default(),
            converted: Vec::new(),
        }
    }

    /// The index of the open row.
    #[inline]
    pub fn row(&self) -> usize {
        self.rows
    }

    /// Starts to count the cells of the next record. Returns the index of its first row.
    #[inline]
    pub fn begin_record(&mut self) -> usize {
        self.earlier_cells += std::mem::take(&mut self.cells);
        self.rows
    }

    /// About the most memory that the rows can take when they are finished. It counts the cells of columns that have
    /// no value yet, because the next record may give each of them one.
    #[inline]
    pub fn most_bytes(&self) -> usize {
        if self.rows == 0 { 0 } else { (self.earlier_cells + self.cells) * CELL_BYTES + self.builders.text_bytes }
    }

    /// Makes room for `factor` times the rows so far, as far as that stays within `most_bytes`.
    pub fn make_room(&mut self, factor: usize, most_bytes: usize) {
        self.builders.make_room(self.rows, factor.min(most_bytes / self.most_bytes().max(1)));
    }

    /// Converts `value` to `to`, the type of the column `id`, and writes it.
    /// It is inlined so that the commonest values reach their columns without passing through memory.
    #[inline(always)]
    pub fn scalar(
        &mut self,
        id: ColumnId,
        to: &PrimitiveType,
        row: usize,
        value: Scalar,
        logical: &LogicalType,
    ) -> RecordResult<()> {
        let is_plain = matches!(logical, LogicalType::Plain) && self.plan.columns[id].is_plain;
        match (to, value) {
            (PrimitiveType::String, Scalar::Text(text)) if is_plain => {
                self.builders.put(id, row, Cell::Bytes(text.as_bytes()))
            }
            (PrimitiveType::Boolean, Scalar::Bool(flag)) if is_plain => self.builders.put(id, row, Cell::Bool(flag)),
            (_, Scalar::Null) if is_plain => self.builders.put(id, row, Cell::Null),
            _ => self.convert_and_put(id, to, row, value, logical),
        }
    }

    fn convert_and_put(
        &mut self,
        id: ColumnId,
        to: &PrimitiveType,
        row: usize,
        value: Scalar,
        logical: &LogicalType,
    ) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        if column.drops_scalars {
            return self.builders.put(id, row, Cell::Null);
        }
        if let Some(mask) = column.mask {
            return self.put_masked(id, row, mask, value, logical);
        }
        let meant = match logical {
            LogicalType::Plain => Ok(value),
            _ => logical.apply(value, to, &mut self.read),
        };
        match meant.and_then(|meant| convert(meant, to, &mut self.converted)) {
            Ok(cell) if self.plan.columns[id].least.is_some_and(|least| is_below(cell, least)) => {
                Err(self.plan.columns[id]
                    .error(format_args!("has {value}, whose `truncate` partition is out of range")))
            }
            Ok(cell) => self.builders.put(id, row, cell),
            Err(_)
                if let (PrimitiveType::Int | PrimitiveType::Long, Scalar::Bool(flag)) = (to, value)
                    && self.plan.envelope.mixes_booleans_and_numbers =>
            {
                self.convert_and_put(id, to, row, Scalar::Long(flag.into()), &LogicalType::Plain)
            }
            Err(error) => self.widen(id, to, value, logical, error).map(|()| self.builders.put_blank(id, row)),
        }
    }

    /// Its errors quote nothing.
    fn put_masked(
        &mut self,
        id: ColumnId,
        row: usize,
        mask: Mask,
        value: Scalar,
        logical: &LogicalType,
    ) -> RecordResult<()> {
        let to = &PrimitiveType::String;
        let unreadable = |cause: ConversionError| {
            self.plan.columns[id].error(format_args!("has a value which {}", cause.explain(to)))
        };
        let bytes = match logical.apply(value, to, &mut self.read).map_err(unreadable)? {
            Scalar::Bytes(bytes) => bytes,
            meant => match convert(meant, to, &mut self.converted).map_err(unreadable)? {
                Cell::Bytes(bytes) => bytes,
                _ => return self.builders.put(id, row, Cell::Null),
            },
        };
        let masker = &self.plan.rules.redaction.masker;
        let masked = match str::from_utf8(bytes) {
            Ok(text) => masker.apply(mask, text),
            Err(_) => masker.apply(mask, &BASE64.encode(bytes)),
        };
        self.builders.put(id, row, Cell::Bytes(masked.as_bytes()))
    }

    /// Leaves the cell of a top-level field unchanged.
    pub fn put_unchanged(&mut self, target: FieldTarget) -> RecordResult<()> {
        if let Some(id) = self.unchanged.add(target, &self.plan.columns, &self.plan.key)? {
            self.builders.put_null(id, self.rows);
        }
        Ok(())
    }

    /// Call it for each cell that is written as a `FieldTarget::OtherSpelling`.
    pub fn note_respelled(&mut self, id: ColumnId, row: usize) {
        self.respelled.push((id, row));
    }

    /// Makes the structs around respelled values present. Until the row ends, a record may still have them as null.
    #[cold]
    fn complete_structs(&mut self) -> RecordResult<()> {
        let mut structs = Vec::new();
        for (mut id, row) in self.respelled.drain(..) {
            while self.builders.has_value(id, row)
                && let Some((parent, _)) = self.plan.columns[id].parent
                && parent != ROOT
            {
                self.builders.mark_present(parent, row);
                structs.push((parent, row));
                id = parent;
            }
        }
        structs.into_iter().try_for_each(|(id, row)| self.require_members(id, row))
    }

    /// Calls `require` for each member of the struct `id`.
    #[inline]
    pub fn require_members(&mut self, id: ColumnId, row: usize) -> RecordResult<()> {
        let Some(members) = self.plan.columns[id].members() else { return Ok(()) };
        members.required.iter().try_for_each(|&member| self.require(member, row))
    }

    /// Checks that a required column has a value, or asks that it become optional. Call it after the value was due.
    #[inline]
    pub fn require(&mut self, id: ColumnId, row: usize) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        if !column.is_required || self.builders.has_value(id, row) {
            return Ok(());
        }
        let error = column.error("is null or missing, but its column is required");
        if column.stays_required || !self.may_grow {
            return Err(error);
        }
        self.schema_change.relax(id, error);
        Ok(())
    }

    /// Asks for a new member of the struct `parent`, or fails if the table cannot have it.
    pub fn add_column(&mut self, parent: ColumnId, name: String, evidence: TypeEvidence) -> RecordResult<()> {
        let path = join(self.plan.columns[parent].as_parent(), &name);
        if self.plan.columns[parent].scope == ROOT && self.plan.generated.has(&path) {
            return Err(RecordError::in_field(
                &path,
                "has the name of a column that Frazil fills: `rename` or `exclude` it",
            ));
        }
        self.add_generated_column(parent, name, evidence)
    }

    /// As `add_column`, where the name may be that of a column that Frazil fills.
    pub fn add_generated_column(&mut self, parent: ColumnId, name: String, evidence: TypeEvidence) -> RecordResult<()> {
        let path = join(self.plan.columns[parent].as_parent(), &name);
        if !self.may_grow {
            return Err(RecordError::in_field(&path, "has no column, and `evolve` is false"));
        }
        // Evolution would refuse it too, but only after decoding the whole chunk again.
        if self.plan.config.rescue && self.plan.named_columns + evidence.fewest_columns() > limits::COLUMNS {
            return Err(too_many_columns(&path));
        }
        let parent = self.schema_change.add_member(&self.plan.columns, parent, name, evidence);
        if self.schema_change.columns[&parent].fields.0.len() > limits::COLUMNS {
            return Err(too_many_columns(&path));
        }
        self.schema_change.because(|| RecordError::in_field(&path, "has no column"));
        Ok(())
    }

    /// Counts one more row or item of `id` against the record's limit.
    #[inline]
    pub fn count_cells(&mut self, id: ColumnId) -> RecordResult<()> {
        self.cells += self.plan.columns[id].size;
        if self.cells > self.most_cells {
            return Err(too_many_cells(self.plan.columns[id].as_parent(), self.most_cells));
        }
        Ok(())
    }

    /// Finishes a whole row, and gives the field ids of its unchanged columns if it has any.
    #[inline]
    pub fn end_row(&mut self) -> RecordResult<Option<Vec<i32>>> {
        let plan = self.plan;
        if !self.respelled.is_empty() {
            self.complete_structs()?;
        }
        for &id in plan.columns[ROOT].members().iter().flat_map(|members| &members.required) {
            if !self.unchanged.contains(&plan.columns[id]) {
                self.require(id, self.rows)?;
            }
        }
        self.end_key_row()?;
        Ok(self.unchanged.0.take())
    }

    /// Finishes a row that has only its key.
    #[inline]
    pub fn end_key_row(&mut self) -> RecordResult<()> {
        self.rows += 1;
        self.count_cells(ROOT)
    }

    /// Call it before the open row is written, to be able to `restart_row`.
    #[inline]
    pub fn row_start(&self) -> RowStart {
        RowStart { cells: self.cells, needs_change: !self.schema_change.is_empty() }
    }

    /// Empties the open row.
    pub fn restart_row(&mut self, start: RowStart) {
        self.truncate(self.rows);
        self.cells = start.cells;
        // Its new fields would otherwise vote twice on their types.
        if !start.needs_change {
            self.schema_change = SchemaChange::default();
        }
    }

    /// Keeps only the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        self.builders.truncate(ROOT, rows);
        self.rows = rows;
        if rows == 0 {
            self.cells = 0;
            self.earlier_cells = 0;
            self.builders.text_bytes = 0;
        }
        self.unchanged = UnchangedColumns::default();
        self.respelled.clear();
    }

    pub fn finish(self) -> RecordBatch {
        self.builders.finish(self.rows, &self.plan.arrow_schema)
    }

    /// Asks for a wider type if one would hold the value.
    #[cold]
    fn widen(
        &mut self,
        id: ColumnId,
        to: &PrimitiveType,
        value: Scalar,
        logical: &LogicalType,
        cause: ConversionError,
    ) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        let error = column.error(format_args!("has {value}, which {}", cause.explain(to)));
        let wider = match *to {
            _ if column.is_pinned || !self.may_grow => return Err(error),
            PrimitiveType::Int => PrimitiveType::Long,
            PrimitiveType::Float => PrimitiveType::Double,
            PrimitiveType::Decimal { scale, .. } => PrimitiveType::Decimal { precision: 38, scale },
            _ => return Err(error),
        };
        let meant = logical.apply(value, &wider, &mut self.read);
        if meant.and_then(|meant| convert(meant, &wider, &mut self.converted)).is_err() {
            return Err(error);
        }
        self.schema_change.widen(id, wider, error);
        Ok(())
    }
}

/// `path` is the list or map whose item passed the limit, or `None` if a row did.
#[cold]
fn too_many_cells(path: Option<&str>, most_cells: usize) -> RecordError {
    let limit = format!("past the limit of {most_cells} cells, nulls included");
    let most_mib = (limits::CELLS * limits::MEMORY_PER_CELL).div_ceil(1 << 20);
    let memory = match most_cells {
        limits::CELLS => String::new(),
        _ => format!(
            ". Each cell needs {} bytes of `memory`: you may also raise that, up to {most_mib}MiB for {} cells",
            limits::MEMORY_PER_CELL,
            limits::CELLS
        ),
    };
    match path {
        Some(path) => RecordError::in_field(path, format_args!("takes the record {limit}: `exclude` it{memory}")),
        None => {
            RecordError::new(format_args!("the record is {limit}: have the producer send fewer rows in one{memory}"))
        }
    }
}

fn is_below(cell: Cell<'_>, least: i128) -> bool {
    match cell {
        Cell::I32(value) => i128::from(value) < least,
        Cell::I64(value) => i128::from(value) < least,
        Cell::I128(value) => value < least,
        _ => false,
    }
}
