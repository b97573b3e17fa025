//! Remembers which column each field name leads to, and predicts the next field.
//!
//! Producers write their fields in one order. Comparing the input with the name that came next last time is much
//! quicker than parsing the name and looking it up.

use std::borrow::Cow;

use foldhash::HashMap;

use super::plan::RowPlan;
use super::rules::FieldTarget;
use crate::decode::column::{ColumnId, ROOT};
use crate::decode::error::RecordResult;
use crate::decode::format::{Cursor, FieldName};
use crate::decode::path::same_name;

/// An index into the fields of a `FieldCache`.
pub type FieldIndex = usize;

/// One spelling of one field of one struct.
pub struct CachedField<'a> {
    /// See `FieldName::spelling`.
    spelling: &'a str,
    pub target: FieldTarget,
    /// Whether it is `RowBuilder::watched_field`.
    pub is_watched: bool,
    /// The field that followed it last time.
    next: Option<FieldIndex>,
    /// The number of the last object that had this field, which shows if an object has it twice.
    pub seen_in: u64,
}

/// The fields that one run of records has had so far.
pub struct FieldCache<'a> {
    plan: &'a RowPlan,
    fields: Vec<CachedField<'a>>,
    /// The name of each field. Few values need it, so it is kept apart.
    names: Vec<Cow<'a, str>>,
    by_spelling: HashMap<(ColumnId, &'a str), FieldIndex>,
    /// The field that each struct began with last time.
    first: Vec<Option<FieldIndex>>,
}

impl<'a> FieldCache<'a> {
    pub fn new(plan: &'a RowPlan) -> Self {
        let first = vec![None; plan.columns.len()];
        Self { plan, fields: Vec::new(), names: Vec::new(), by_spelling: HashMap::default(), first }
    }

    /// Moves past the name of the field after `previous`, in an object that goes to the struct `parent`.
    #[inline(always)]
    pub fn read(
        &mut self,
        cursor: &mut impl Cursor<'a>,
        parent: ColumnId,
        previous: Option<FieldIndex>,
        watched: &Option<Box<str>>,
    ) -> RecordResult<FieldIndex> {
        let guess = previous.map_or(self.first[parent], |previous| self.fields[previous].next);
        match guess {
            Some(index) if cursor.eat_name(self.fields[index].spelling) => Ok(index),
            _ => self.look_up(cursor, parent, previous, watched),
        }
    }

    #[inline]
    pub fn get(&mut self, index: FieldIndex) -> &mut CachedField<'a> {
        &mut self.fields[index]
    }

    pub fn name(&self, index: FieldIndex) -> &str {
        &self.names[index]
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        cursor: &mut impl Cursor<'a>,
        parent: ColumnId,
        previous: Option<FieldIndex>,
        watched: &Option<Box<str>>,
    ) -> RecordResult<FieldIndex> {
        let name = cursor.read_name()?;
        let index = match self.by_spelling.get(&(parent, name.spelling)) {
            Some(&index) => index,
            None => self.add(parent, name, watched.as_deref()),
        };
        match previous {
            Some(previous) => self.fields[previous].next = Some(index),
            None => self.first[parent] = Some(index),
        }
        Ok(index)
    }

    #[cold]
    fn add(&mut self, parent: ColumnId, name: FieldName<'a>, watched: Option<&str>) -> FieldIndex {
        let index = self.fields.len();
        let target = self.plan.target(parent, &name.text);
        let is_watched = parent == ROOT && watched.is_some_and(|watched| same_name(&name.text, watched));
        self.fields.push(CachedField { spelling: name.spelling, target, is_watched, next: None, seen_in: 0 });
        self.names.push(name.text);
        self.by_spelling.insert((parent, name.spelling), index);
        index
    }
}
