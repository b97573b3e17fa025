//! The `rescue` setting: a value that does not fit goes to the column `_rescued`, so that its record is not bad.
//!
//! A row is first written in the usual way, so a clean one costs nothing more. If that fails, it is written again from
//! here, one innermost value at a time. Broken JSON, a key column that does not fit, and a record past a limit stay bad.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::binding::TypeBinding;
use super::builder::RowBuilder;
use super::field_cache::FieldIndex;
use super::reshape::has_structs;
use super::rules::{FieldRules, FieldTarget};
use super::union::take_branch;
use super::writer::ValueWriter;
use crate::decode::column::{Cell, ColumnId, ColumnType, ROOT};
use crate::decode::error::{RecordError, RecordResult};
use crate::decode::format::json::Repairs;
use crate::decode::format::json_text::Scanner;
use crate::decode::format::{Cursor, Value};
use crate::decode::limits;
use crate::decode::path::join;
use crate::decode::value::Scalar;

/// The entries of the open row's `_rescued`.
#[derive(Default)]
pub struct RescuedValues {
    entries: IndexMap<String, String>,
    /// How often each place was taken, for those that were taken more than once.
    repeats: HashMap<String, usize>,
    bytes: usize,
}

impl RescuedValues {
    #[inline]
    pub fn clear(&mut self) {
        if !self.entries.is_empty() {
            *self = Self::default();
        }
    }

    /// Keeps `text` under `place`. Further values of one place go under `place#2`, `place#3` and so on.
    pub fn add(&mut self, place: &str, text: String) -> RecordResult<()> {
        // Each place repeats the names around it, so the entries can be far larger than the record.
        self.bytes += place.len() + text.len() + size_of::<[String; 3]>();
        if self.bytes > limits::ROWS_BYTES {
            let limit = limits::ROWS_BYTES >> 20;
            let cause = format!("takes `_rescued` past the limit of {limit} MiB: `exclude` it");
            return Err(RecordError::in_field(place, cause).malformed());
        }
        let mut key = place.to_owned();
        while self.entries.contains_key(&key) {
            let count = self.repeats.entry(place.to_owned()).or_insert(1);
            *count += 1;
            key = format!("{place}#{count}");
        }
        self.entries.insert(key, text);
        Ok(())
    }

    /// Keeps as much of the `json` of the field `path` as may be stored.
    pub fn add_json(&mut self, place: &str, json: &str, path: &str, rules: &FieldRules) -> RecordResult<()> {
        rules.redaction.apply(json, path)?.map_or(Ok(()), |allowed| self.add(place, allowed.into_owned()))
    }

    pub fn add_bytes(&mut self, place: &str, bytes: &[u8]) -> RecordResult<()> {
        self.add(place, format!("hex:{}", hex::encode(bytes)))
    }

    /// Keeps the bytes that the repaired strings in `row` had, unless their fields are left out or masked.
    #[cold]
    pub fn add_repairs(&mut self, row: &str, repairs: Repairs<'_>, rules: &FieldRules) -> RecordResult<()> {
        RepairSearch { rescued: self, repairs, rules }.object(&mut Scanner::new(row), None, None)
    }

    /// Writes the entries to the map `id` of the open row, which stays null if there are none.
    #[inline]
    pub fn write(&self, rows: &mut RowBuilder<'_>, id: ColumnId) -> RecordResult<()> {
        if self.entries.is_empty() { Ok(()) } else { self.write_entries(rows, id) }
    }

    fn write_entries(&self, rows: &mut RowBuilder<'_>, id: ColumnId) -> RecordResult<()> {
        let ColumnType::Map(key, value) = rows.plan.columns[id].kind else { unreachable!("the plan checked the type") };
        let start = rows.builders.items(id);
        for ((place, text), entry) in self.entries.iter().zip(start..) {
            rows.count_cells(id)?;
            rows.builders.put(key, entry, Cell::Bytes(place.as_bytes()))?;
            rows.builders.put(value, entry, Cell::Bytes(text.as_bytes()))?;
        }
        rows.builders.put_items(id, rows.row(), start + self.entries.len())
    }
}

/// Writes JSON to the open row, and what does not fit to `rescued`.
///
/// In its methods, `place` is where a value stands in the row, such as `items[2].price`.
pub struct Rescuer<'a, 'w> {
    pub writer: &'w mut ValueWriter<'a>,
    pub rescued: &'w mut RescuedValues,
    pub binding: &'w TypeBinding,
    /// The JSON at hand has been through `Redaction` already. A second `hash` would change it.
    pub is_redacted: bool,
}

impl<'a> Rescuer<'a, '_> {
    pub fn row(&mut self, object: Value<'a>) -> RecordResult<()> {
        object.check_is_object()?;
        let json = object.json()?;
        // Checking it whole first bounds the depth of the walk.
        let mut scanner = Scanner::new(json);
        let mut fields = scanner.take(0)?;
        scanner.end()?;
        self.writer.begin_row();
        self.members(&mut fields, ROOT, self.writer.rows.row(), None)?;
        while let Some((id, entries)) = self.writer.next_dotted_map(Value::Json(json))? {
            self.column(entries, id)?;
        }
        Ok(())
    }

    /// Writes `json` to a column that is in no list or map.
    pub fn column(&mut self, json: &'a str, id: ColumnId) -> RecordResult<()> {
        let path = &self.writer.plan.columns[id].path;
        self.value(&mut Scanner::new(json), id, self.writer.rows.row(), path, path)
    }

    fn members(
        &mut self,
        scanner: &mut Scanner<'a>,
        parent: ColumnId,
        row: usize,
        place: Option<&str>,
    ) -> RecordResult<()> {
        self.writer.objects += 1;
        let object = self.writer.objects;
        let mut previous = None;
        scanner.read_fields(|scanner| {
            let index = self.writer.fields.read(scanner, parent, previous, &self.writer.rows.watched_field)?;
            previous = Some(index);
            let is_repeat = std::mem::replace(&mut self.writer.fields.get(index).seen_in, object) == object;
            self.member(scanner, parent, index, is_repeat, row, place)
        })
    }

    fn member(
        &mut self,
        scanner: &mut Scanner<'a>,
        parent: ColumnId,
        index: FieldIndex,
        is_repeat: bool,
        row: usize,
        place: Option<&str>,
    ) -> RecordResult<()> {
        let plan = self.writer.plan;
        let target = self.writer.fields.get(index).target;
        let outer = plan.columns[parent].as_parent();
        let field = self.writer.fields.name(index);
        let name = plan.rules.column_name(outer, field).unwrap_or(field.into());
        let path = join(outer, &name);
        let place = join(place, &name);
        let is_null = scanner.peek() == b'n';
        let id = match target {
            FieldTarget::Column(id) => Some(id),
            FieldTarget::OtherSpelling(id) if !is_null => Some(id),
            _ => None,
        };
        let is_repeat = is_repeat || id.is_some_and(|id| self.writer.rows.builders.is_filled(id, row));
        let placeholder = plan.placeholder.as_ref().filter(|_| parent == ROOT);
        match (target, id) {
            (FieldTarget::Excluded, _) => scanner.skip(0).map(drop),
            _ if is_repeat => {
                let error = self.writer.repeated(parent, index);
                self.set_aside(error, scanner.skip(0)?, id, &place, &path)
            }
            _ if placeholder.is_some_and(|placeholder| placeholder.eat_json(scanner)) => {
                self.writer.rows.put_unchanged(target)
            }
            (_, Some(id)) => {
                if target != FieldTarget::Column(id) {
                    self.writer.rows.note_respelled(id, row);
                }
                self.value(scanner, id, row, &place, &plan.columns[id].path)
            }
            _ if is_null => scanner.skip(0).map(drop),
            (FieldTarget::Prefix(id), _) if scanner.peek() == b'{' => self.members(scanner, id, row, Some(&place)),
            (FieldTarget::EntryOf(id), _) => {
                self.writer.add_dotted_entry(id, parent, index, scanner.skip(0)?);
                Ok(())
            }
            _ => {
                let json = scanner.skip(0)?;
                let asked = self.writer.ask_for_column(json, parent, index);
                asked.or_else(|error| self.set_aside(error, json, None, &place, &path))
            }
        }
    }

    /// `path` is the one by which settings name the value.
    fn value(
        &mut self,
        scanner: &mut Scanner<'a>,
        id: ColumnId,
        row: usize,
        place: &str,
        path: &str,
    ) -> RecordResult<()> {
        let column = &self.writer.plan.columns[id];
        let branch = self.binding.own_branches.get(&id).filter(|_| scanner.peek() == b'{');
        let mut own = branch.map(|branch| take_branch(scanner, branch, 0)).transpose()?.flatten();
        let scanner = own.as_mut().unwrap_or(scanner);
        match (scanner.peek(), &column.kind) {
            (b'{', ColumnType::Struct(_)) => {
                self.writer.rows.builders.put_blank(id, row);
                self.members(scanner, id, row, Some(place))?;
                self.writer.rows.require_members(id, row)
            }
            (b'[', &ColumnType::List(element)) => {
                let start = self.writer.rows.builders.items(id);
                let mut count = 0;
                scanner.array(|scanner| {
                    count += 1;
                    self.item(scanner, element, start + count - 1, &format!("{place}[{}]", count - 1), path)
                })?;
                self.writer.rows.builders.put_items(id, row, start + count)
            }
            (b'{', &ColumnType::Map(key, value)) => self.entries(scanner.skip(0)?, [id, key, value], row, place),
            _ => {
                let json = scanner.skip(0)?;
                let Err(error) = self.writer.value(&mut Scanner::new(json), id, row, self.binding) else {
                    return Ok(());
                };
                self.writer.map_keys.clear();
                // Nothing was written to a struct, but dotted fields may have filled its members.
                if column.members().is_none() {
                    self.writer.rows.builders.truncate(id, row);
                }
                self.writer.rows.builders.put_null(id, row);
                self.set_aside(error, json, Some(id), place, path)
            }
        }
    }

    fn item(
        &mut self,
        scanner: &mut Scanner<'a>,
        id: ColumnId,
        row: usize,
        place: &str,
        path: &str,
    ) -> RecordResult<()> {
        self.writer.rows.count_cells(id)?;
        self.value(scanner, id, row, place, path)?;
        self.writer.rows.require(id, row)
    }

    fn entries(
        &mut self,
        mut object: &'a str,
        [id, key, value]: [ColumnId; 3],
        row: usize,
        place: &str,
    ) -> RecordResult<()> {
        let columns = &self.writer.plan.columns;
        let map = &columns[id];
        if map.is_redacted {
            object = self.writer.redacted_entries(object, id, value)?;
        }
        let ColumnType::Primitive(key_type) = &columns[key].kind else {
            return self.writer.value(&mut Scanner::new(object), id, row, self.binding);
        };
        let mut end = self.writer.rows.builders.items(id);
        let mut keys = foldhash::HashSet::default();
        // Between a map and its structs, settings spell paths in two ways, so those are redacted again.
        let was_redacted = self.is_redacted;
        self.is_redacted |= map.is_redacted && !has_structs(columns, value);
        Scanner::new(object).object(|scanner, name| {
            let name = name.to_text()?;
            let place = join(Some(place), &name);
            let path = if has_structs(columns, value) { map.path.clone() } else { join(Some(&map.path), &name) };
            let written = if keys.insert(name.clone()) {
                self.writer.rows.scalar(key, key_type, end, Scalar::Text(&name), &self.binding.logical_types[key])
            } else {
                Err(map.error("has the same key twice"))
            };
            if let Err(error) = written {
                return self.set_aside(error, scanner.skip(0)?, None, &place, &path);
            }
            end += 1;
            self.item(scanner, value, end - 1, &place, &path)
        })?;
        self.is_redacted = was_redacted;
        self.writer.rows.builders.put_items(id, row, end)
    }

    /// Keeps `json`, which gave `error` in the column `id` if it has one. Gives the error back if it must stand.
    fn set_aside(
        &mut self,
        error: RecordError,
        json: &str,
        id: Option<ColumnId>,
        place: &str,
        path: &str,
    ) -> RecordResult<()> {
        let plan = self.writer.plan;
        // The keys of `[key, value]` pairs are no names to `Redaction`, which would leave their values in the clear.
        let has_hidden_pairs = |id: ColumnId| {
            let column = &plan.columns[id];
            column.is_redacted && matches!(column.kind, ColumnType::Map(..)) && json.starts_with('[')
        };
        if error.is_malformed() || id.is_some_and(|id| plan.is_key(id) || has_hidden_pairs(id)) {
            return Err(error);
        }
        if self.is_redacted {
            return self.rescued.add(place, json.to_owned());
        }
        self.rescued.add_json(place, json, path, &plan.rules)
    }
}

/// Walks a row for the strings that were repaired. It spells out only their places, since a place may be long.
struct RepairSearch<'s> {
    rescued: &'s mut RescuedValues,
    repairs: Repairs<'s>,
    rules: &'s FieldRules,
}

impl RepairSearch<'_> {
    fn object(&mut self, scanner: &mut Scanner<'_>, place: Option<&str>, path: Option<&str>) -> RecordResult<()> {
        let mut more = scanner.peek() == b'{' && scanner.open(b'}');
        while more {
            let (field, spelling) = scanner.spanning(Scanner::name)?;
            let field = field.to_text()?;
            let json = scanner.skip(0)?;
            if (self.repairs.any_in(spelling) || self.repairs.any_in(json))
                && let Some(name) = self.rules.column_name(path, &field)
            {
                let place = join(place, &name);
                self.value(&mut Scanner::new(json), &place, &join(path, &name))?;
                self.string(spelling, &format!("{place}#name"))?;
            }
            more = scanner.more(b'}')?;
        }
        Ok(())
    }

    fn value(&mut self, scanner: &mut Scanner<'_>, place: &str, path: &str) -> RecordResult<()> {
        let redaction = &self.rules.redaction;
        match scanner.peek() {
            _ if redaction.mask(path).is_some() => scanner.skip(0).map(drop),
            b'{' => self.object(scanner, Some(place), Some(path)),
            b'[' => {
                let mut count = 0;
                scanner.array(|scanner| {
                    count += 1;
                    let json = scanner.skip(0)?;
                    if !self.repairs.any_in(json) {
                        return Ok(());
                    }
                    self.value(&mut Scanner::new(json), &format!("{place}[{}]", count - 1), path)
                })
            }
            _ if redaction.drops_scalars(path) => scanner.skip(0).map(drop),
            _ => self.string(scanner.skip(0)?, place),
        }
    }

    fn string(&mut self, json: &str, place: &str) -> RecordResult<()> {
        self.repairs.original(json).map_or(Ok(()), |bytes| self.rescued.add_bytes(place, bytes))
    }
}
