//! Writes a record's values straight into the table's columns, in one pass and without building a tree.
//!
//! The same code serves every format, through `Cursor`. A value that has its column's own shape is written as it is
//! read. Any other goes by way of JSON text to `reshape`.

use bumpalo::Bump;
use iceberg::spec::PrimitiveType;
use itertools::Itertools;

use super::binding::TypeBinding;
use super::builder::RowBuilder;
use super::field_cache::{FieldCache, FieldIndex};
use super::observe::Observer;
use super::plan::RowPlan;
use super::rules::FieldTarget;
use super::union::take_branch;
use crate::decode::column::{Cell, ColumnId, ColumnType, ROOT, Shortcut, timestamp_in_range};
use crate::decode::error::{RecordError, RecordResult};
use crate::decode::format::json_text::{JsonWriter, Scanner};
use crate::decode::format::{Cursor, EMPTY_MARKER, Value, ValueKind, to_json, with_cursor};
use crate::decode::path::join;
use crate::decode::value::{LogicalType, Scalar, ValueBuffer};

/// Writes values of any format to the open row of a `RowBuilder`.
///
/// In its methods, `id` is the column to write and `row` the index of the cell there. Inside a list or map, that is
/// the index of the item.
pub struct ValueWriter<'a> {
    pub plan: &'a RowPlan,
    pub rows: RowBuilder<'a>,
    /// Holds JSON that is put together or rewritten before it is written.
    pub arena: &'a Bump,
    pub fields: FieldCache<'a>,
    /// The number of objects so far. See `CachedField::seen_in`.
    pub objects: u64,
    pub buffer: ValueBuffer,
    pub decimal: ValueBuffer,
    /// The hashes of the keys of the maps that are open, the innermost last.
    pub map_keys: Vec<u64>,
    /// For each map or variant, the fields of the open row that were `FieldTarget::EntryOf` it, as an open JSON object.
    dotted_entries: Vec<(ColumnId, JsonWriter)>,
}

impl<'a> ValueWriter<'a> {
    pub fn new(plan: &'a RowPlan, arena: &'a Bump) -> Self {
        Self {
            plan,
            rows: RowBuilder::new(plan),
            arena,
            fields: FieldCache::new(plan),
            objects: 0,
            buffer: ValueBuffer::default(),
            decimal: ValueBuffer::default(),
            map_keys: Vec::new(),
            dotted_entries: Vec::new(),
        }
    }

    /// Writes the fields of `object` to the open row.
    pub fn write_row(&mut self, object: Value<'a>, binding: &TypeBinding) -> RecordResult<()> {
        object.check_is_object()?;
        self.begin_row();
        with_cursor!(object, cursor => self.whole_row(cursor, binding))?;
        while !self.dotted_entries.is_empty()
            && let Some((id, entries)) = self.next_dotted_map(object)?
        {
            self.write_json(entries, id, binding)?;
        }
        Ok(())
    }

    /// Forgets what an earlier row that failed left behind.
    #[inline]
    pub fn begin_row(&mut self) {
        self.map_keys.clear();
        self.dotted_entries.clear();
    }

    /// Empties a map or variant for which `row` had dotted fields, and gives all that it must hold, as one JSON object.
    #[cold]
    pub fn next_dotted_map(&mut self, row: Value<'a>) -> RecordResult<Option<(ColumnId, &'a str)>> {
        let Some((id, mut entries)) = self.dotted_entries.pop() else { return Ok(None) };
        let column = &self.plan.columns[id];
        if self.rows.builders.has_value(id, self.rows.row()) {
            let nested = row.find_any(&self.plan.rules.sources(&column.path))?;
            let nested = nested.and_then(|nested| nested.strip_prefix('{')?.strip_suffix('}'));
            let nested = nested.ok_or_else(|| RecordError::repeated(&column.path))?;
            if !nested.trim_ascii().is_empty() {
                entries.element();
                entries.raw(nested);
            }
        }
        entries.raw("}");
        self.rows.builders.truncate(id, self.rows.row());
        self.rows.note_respelled(id, self.rows.row());
        Ok(Some((id, entries.keep(self.arena))))
    }

    /// Keeps the JSON `value` of a dotted field of the struct `parent` for the map or variant `id`.
    #[cold]
    pub fn add_dotted_entry(&mut self, id: ColumnId, parent: ColumnId, index: FieldIndex, value: &str) {
        let rules = &self.plan.rules;
        let parent = self.plan.columns[parent].as_parent();
        let name = rules.column_name(parent, self.fields.name(index)).unwrap_or_default();
        let place = self.dotted_entries.iter().position(|(map, _)| *map == id).unwrap_or_else(|| {
            self.dotted_entries.push((id, JsonWriter { bytes: b"{".to_vec() }));
            self.dotted_entries.len() - 1
        });
        let entries = &mut self.dotted_entries[place].1;
        entries.field(rules.split_at_pin(parent, &name).map_or(&name, |(_, key)| key));
        entries.raw(value);
    }

    /// Writes JSON text to a top-level column of the open row.
    pub fn write_json(&mut self, value: &'a str, id: ColumnId, binding: &TypeBinding) -> RecordResult<()> {
        self.value(&mut Scanner::new(value), id, self.rows.row(), binding)
    }

    /// Writes a scalar to a top-level column of the open row.
    pub fn write_scalar(&mut self, value: Scalar<'_>, id: ColumnId, binding: &TypeBinding) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        let ColumnType::Primitive(to) = &column.kind else { return Err(column.error("cannot go to a nested column")) };
        self.rows.scalar(id, to, self.rows.row(), value, &binding.logical_types[id])
    }

    fn whole_row(&mut self, mut cursor: impl Cursor<'a>, binding: &TypeBinding) -> RecordResult<()> {
        cursor.kind()?;
        self.members(&mut cursor, ROOT, self.rows.row(), binding)?;
        cursor.finish()
    }

    /// Writes each field of an object to its member of the struct `parent`.
    fn members<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        parent: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        self.objects += 1;
        let object = self.objects;
        let placeholder = self.plan.placeholder.as_ref().filter(|_| parent == ROOT);
        let mut previous = None;
        cursor.read_fields(
            #[inline(always)]
            |cursor| {
                let index = self.fields.read(cursor, parent, previous, &self.rows.watched_field)?;
                previous = Some(index);
                let field = self.fields.get(index);
                let target = field.target;
                if field.is_watched && self.rows.watched_value.is_none() {
                    self.rows.watched_value = cursor.as_json().copied();
                }
                let is_repeat = std::mem::replace(&mut field.seen_in, object) == object;
                if is_repeat || matches!(target, FieldTarget::Column(id) if self.rows.builders.is_filled(id, row)) {
                    return Err(self.repeated(parent, index));
                }
                match (target, placeholder) {
                    (FieldTarget::Excluded, _) => cursor.take(self.plan.columns[parent].depth + 1).map(drop),
                    (_, Some(placeholder)) if placeholder.eat(cursor)? => self.rows.put_unchanged(target),
                    (FieldTarget::Column(id), _) => self.value(cursor, id, row, binding),
                    _ => self.unusual_member(cursor, parent, index, row, binding),
                }
            },
        )
    }

    /// Handles a field that is not simply a member of `parent`.
    fn unusual_member<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        parent: ColumnId,
        index: FieldIndex,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        let depth = self.plan.columns[parent].depth + 1;
        match (self.fields.get(index).target, cursor.kind()?) {
            (_, ValueKind::Null) => cursor.take(depth).map(drop),
            (FieldTarget::OtherSpelling(id), _) if self.rows.builders.is_filled(id, row) => {
                Err(self.repeated(parent, index))
            }
            (FieldTarget::OtherSpelling(id), _) => {
                self.rows.note_respelled(id, row);
                self.value(cursor, id, row, binding)
            }
            (FieldTarget::Prefix(id), ValueKind::Struct) => self.members(cursor, id, row, binding),
            (FieldTarget::EntryOf(id), _) => {
                self.add_dotted_entry(id, parent, index, &to_json(cursor.take(depth)?)?);
                Ok(())
            }
            _ => self.ask_for_column(&to_json(cursor.take(depth)?)?, parent, index),
        }
    }

    #[inline(always)]
    pub fn value<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        cursor.kind()?;
        match self.by_shortcut(cursor, id, row, binding.shortcuts[id]) {
            Some(written) => written,
            None => self.any_value(cursor, id, row, binding),
        }
    }

    /// Gives `None`, and stays where it is, at a value that the shortcut is not for.
    #[inline(always)]
    fn by_shortcut<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        shortcut: Shortcut,
    ) -> Option<RecordResult<()>> {
        let builders = &mut self.rows.builders;
        Some(match shortcut {
            Shortcut::None => return None,
            Shortcut::Text => builders.put_text(id, row, cursor.read_plain_text(Some)?),
            Shortcut::Int => builders.put(id, row, Cell::I32(cursor.read_plain_long(|long| long.try_into().ok())?)),
            Shortcut::Long => builders.put(id, row, Cell::I64(cursor.read_plain_long(Some)?)),
            Shortcut::Double => builders.put(id, row, Cell::F64(cursor.read_plain_double()?)),
            Shortcut::Timestamp => builders.put(id, row, Cell::I64(cursor.read_plain_timestamp()?)),
            Shortcut::Count(unit) => {
                let micros = cursor.read_plain_long(|count| timestamp_in_range(count.checked_mul(unit.into())?))?;
                builders.put(id, row, Cell::I64(micros))
            }
        })
    }

    #[inline(never)]
    fn any_value<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        match (&column.kind, cursor.kind()?) {
            (ColumnType::Primitive(to), ValueKind::Scalar | ValueKind::Null) => {
                self.scalar(cursor, id, to, row, binding)
            }
            (_, ValueKind::Struct) if !binding.own_branches.is_empty() => self.union(cursor, id, row, binding),
            (_, kind) => self.nested(cursor, kind, id, row, binding),
        }
    }

    /// Writes a struct that may be a union, whose column may hold one of its branches.
    #[cold]
    fn union<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        let column = &self.plan.columns[id];
        let own = binding.own_branches.get(&id).map(|branch| take_branch(cursor, branch, column.depth));
        let Some(mut value) = own.transpose()?.flatten() else {
            return self.nested(cursor, ValueKind::Struct, id, row, binding);
        };
        match (&column.kind, value.kind()?) {
            (ColumnType::Primitive(to), ValueKind::Scalar) => self.scalar(&mut value, id, to, row, binding),
            (_, kind) => self.nested(&mut value, kind, id, row, binding),
        }
    }

    #[inline(always)]
    fn scalar<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        to: &PrimitiveType,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        match cursor.read_scalar(&mut self.buffer) {
            Ok(value) => self.rows.scalar(id, to, row, value, &binding.logical_types[id]),
            Err(error) => Err(C::locate(error, &self.plan.columns[id].path)),
        }
    }

    /// Writes a value of that `kind` where either it or its column is not a scalar.
    fn nested<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        kind: ValueKind,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        let plan = self.plan;
        let column = &plan.columns[id];
        match (kind, &column.kind) {
            (ValueKind::Null, _) => {
                self.rows.builders.put_null(id, row);
                cursor.take(column.depth).map(drop)
            }
            (ValueKind::Struct, ColumnType::Struct(_)) => self.structure(cursor, id, row, binding),
            (ValueKind::List, &ColumnType::List(element)) => {
                let mut end = self.rows.builders.items(id);
                cursor.read_elements(|cursor| {
                    end += 1;
                    self.item(cursor, element, end - 1, binding)
                })?;
                self.rows.builders.put_items(id, row, end)
            }
            // The names in a map or in embedded JSON are data, so only its text shows what must be left out or masked.
            (ValueKind::Map | ValueKind::EmbeddedJson, _) if column.is_redacted => {
                self.by_json(cursor, id, row, binding)
            }
            (ValueKind::EmbeddedJson, ColumnType::Primitive(to)) => self.scalar(cursor, id, to, row, binding),
            (ValueKind::Map, &ColumnType::Map(key, value)) => self.map(id, row, |writer, next_row| {
                cursor.read_entries(|mut name, cursor| {
                    let entry = next_row(writer);
                    writer.map_keys.push(name.key_hash());
                    writer.item(&mut name, key, entry, binding)?;
                    writer.item(cursor, value, entry, binding)
                })
            }),
            (ValueKind::Map, &ColumnType::List(element)) if let Some(parts) = plan.columns[element].entry() => {
                let mut end = self.rows.builders.items(id);
                cursor.read_entries(|name, cursor| {
                    end += 1;
                    self.entry_struct([&mut { name }, cursor], element, parts, end - 1, binding)
                })?;
                self.rows.builders.put_items(id, row, end)
            }
            _ => match cursor.as_json() {
                Some(scanner) => self.json_conversion(scanner, id, row, binding),
                None => self.by_json(cursor, id, row, binding),
            },
        }
    }

    fn structure<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        self.rows.builders.put_blank(id, row);
        if cursor.is_empty_struct()
            && let FieldTarget::Column(marker) = self.plan.target(id, EMPTY_MARKER)
            && let ColumnType::Primitive(to) = &self.plan.columns[marker].kind
        {
            self.rows.scalar(marker, to, row, Scalar::Bool(true), &LogicalType::Plain)?;
        }
        self.members(cursor, id, row, binding)?;
        self.rows.require_members(id, row)
    }

    /// Writes an element of a list, or a key or value of a map.
    pub fn item<C: Cursor<'a>>(
        &mut self,
        cursor: &mut C,
        id: ColumnId,
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        self.rows.count_cells(id)?;
        self.value(cursor, id, row, binding)?;
        self.rows.require(id, row)
    }

    /// Writes a map's key and value as the two `members` of a struct, for a table that has the map as a list.
    fn entry_struct<C: Cursor<'a>>(
        &mut self,
        cursors: [&mut C; 2],
        id: ColumnId,
        members: [ColumnId; 2],
        row: usize,
        binding: &TypeBinding,
    ) -> RecordResult<()> {
        self.rows.count_cells(id)?;
        self.rows.builders.put_blank(id, row);
        for (cursor, member) in cursors.into_iter().zip(members) {
            self.value(cursor, member, row, binding)?;
        }
        self.rows.require_members(id, row)
    }

    /// Writes a map and checks that its keys differ. `entries` writes each entry to the row that its second argument
    /// gives, and pushes the hash of each key to `map_keys`.
    pub fn map(
        &mut self,
        id: ColumnId,
        row: usize,
        entries: impl FnOnce(&mut Self, &dyn Fn(&Self) -> usize) -> RecordResult<()>,
    ) -> RecordResult<()> {
        let start = self.rows.builders.items(id);
        let outer_keys = self.map_keys.len();
        let next_row = |writer: &Self| start + writer.map_keys.len() - outer_keys;
        entries(self, &next_row)?;
        let end = next_row(self);
        self.map_keys[outer_keys..].sort_unstable();
        if self.map_keys.drain(outer_keys..).tuple_windows().any(|(left, right)| left == right) {
            return Err(self.plan.columns[id].error("has the same key twice"));
        }
        self.rows.builders.put_items(id, row, end)
    }

    /// Asks for a member of `parent` that can hold `value`, which is JSON text. A value with no content needs none.
    #[cold]
    pub fn ask_for_column(&mut self, value: &str, parent: ColumnId, index: FieldIndex) -> RecordResult<()> {
        let column = &self.plan.columns[parent];
        let observer = Observer { rules: &self.plan.rules };
        match observer.field(&mut Scanner::new(value), column.as_parent(), self.fields.name(index), column.depth + 1)? {
            Some((name, evidence)) => self.rows.add_column(parent, name, evidence),
            None => Ok(()),
        }
    }

    #[cold]
    pub fn repeated(&self, parent: ColumnId, index: FieldIndex) -> RecordError {
        RecordError::repeated(&join(self.plan.columns[parent].as_parent(), self.fields.name(index)))
    }
}
