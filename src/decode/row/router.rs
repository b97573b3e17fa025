//! The `route_by` setting: which table an event goes to.
//!
//! The answer depends only on the record and the settings, never on a table. So a record that is read again goes where
//! it went before.

use std::borrow::Cow;

use super::binding::TypeBinding;
use super::bindings::{BindingLookup, Bindings};
use super::bound_event::BoundEvent;
use super::dummy::is_dummy;
use super::finder::ValueFinder;
use super::named_value::NamedValue;
use super::plan::RowPlan;
use crate::config::{OnTruncate, ReservedNames, RouteBy};
use crate::decode::envelope::{Event, Operation};
use crate::decode::error::{RecordError, RecordResult};
use crate::decode::events::Origin;
use crate::decode::format::json_text::{Scanner, text_of_found};
use crate::decode::format::{RecordDeserializer, Value};
use crate::decode::path::same_name;
use crate::decode::records::ConsumedRecord;
use crate::decode::value::FoundValue;

/// Finds the routes of the events in one run of records.
pub struct Router<'a> {
    /// That of a table without columns.
    plan: &'a RowPlan,
    route_by: &'a RouteBy,
    /// For each pair of braces.
    values: Vec<NamedValue>,
    finder: ValueFinder<'a>,
    default_binding: &'a TypeBinding,
    bindings: BindingLookup<'a>,
    /// The route of the last event. Empty if it has none, and is to be skipped.
    pub route: String,
    /// The route that the last event takes its row out of. Empty unless it is an update that changes the route.
    pub former_route: String,
}

impl<'a> Router<'a> {
    pub fn new(route_by: &'a RouteBy, plan: &'a RowPlan, bindings: &'a Bindings, keys: RecordDeserializer<'a>) -> Self {
        let names = ReservedNames::new(&plan.config, None);
        let value =
            |column: &String| NamedValue::new(&names.column_path(column), &plan.config, &plan.rules, &plan.generated);
        Self {
            plan,
            route_by,
            values: route_by.columns.iter().map(value).collect(),
            finder: ValueFinder::new(plan, keys),
            default_binding: &bindings.default,
            bindings: BindingLookup::new(plan, bindings),
            route: String::new(),
            former_route: String::new(),
        }
    }

    /// Sets [`Self::route`] and [`Self::former_route`].
    pub fn find(&mut self, consumed: &ConsumedRecord<'a>, event: &Event<'a>, origin: &Origin<'a>) -> RecordResult<()> {
        let binding = self.bindings.of_event(event, origin)?.cloned();
        let binding = binding.as_deref().unwrap_or(self.default_binding);
        let bound = BoundEvent { consumed, origin, event, binding };
        let Err(error) = self.name_routes(bound) else { return Ok(()) };
        self.route.clear();
        // `where` comes first, so a row that it leaves out needs no route.
        let is_row = !event.operation.is_delete() && event.operation != Operation::Truncate;
        let RowPlan { filter, placeholder, .. } = self.plan;
        let partial = || self.plan.partial_row(event);
        if is_row
            && !filter.admits(event.row, partial, placeholder.as_ref(), |value| self.finder.named(value, bound))?
        {
            self.former_route.clear();
            return Ok(());
        }
        Err(error)
    }

    /// The top-level field that names an event's route on its own, in a row that has it and unless it is null.
    pub fn deciding_field(&self) -> Option<&str> {
        let [NamedValue { paths, .. }] = self.values.as_slice() else { return None };
        paths.first().map(String::as_str).filter(|path| !path.contains('.') && !self.plan.features.is_keyed)
    }

    /// Sets [`Self::route`] for a row that is no delete, and whose [`Self::deciding_field`] has the value `json`.
    pub fn name_route_by(&mut self, json: &str) -> RecordResult<()> {
        self.route.clone_from(&self.route_by.literals[0]);
        RouteBy::push_value(&mut self.route, Some(&text_of_found(FoundValue::Json(json))?));
        self.route += &self.route_by.literals[1];
        Ok(())
    }

    fn name_routes(&mut self, bound: BoundEvent<'a, '_>) -> RecordResult<()> {
        let event = bound.event;
        self.route.clear();
        self.former_route.clear();
        let is_keyed = self.plan.features.is_keyed;
        if event.operation == Operation::Tombstone && !is_keyed {
            return Ok(());
        }
        let before = event.before.filter(|_| is_keyed && !event.operation.is_delete());
        for index in 0..self.values.len() {
            let value = self.value(index, bound)?;
            if value.is_none() && !self.may_lack_value(index, event)? {
                self.route.clear();
                self.former_route.clear();
                return Ok(());
            }
            self.route += &self.route_by.literals[index];
            RouteBy::push_value(&mut self.route, text(value)?.as_deref());
            if let Some(before) = before {
                let former = self.former_value(index, before, bound)?.unwrap_or(value);
                self.former_route += &self.route_by.literals[index];
                RouteBy::push_value(&mut self.former_route, text(former)?.as_deref());
            }
        }
        let suffix = &self.route_by.literals[self.values.len()];
        self.route += suffix;
        self.former_route += suffix;
        if before.is_none() || self.former_route == self.route {
            self.former_route.clear();
        }
        Ok(())
    }

    fn value(&mut self, index: usize, bound: BoundEvent<'a, '_>) -> RecordResult<Option<FoundValue<'a>>> {
        let BoundEvent { event, consumed, .. } = bound;
        let named = &self.values[index];
        let found = self.finder.named(named, bound)?;
        let json = if let Some(FoundValue::Json(json)) = found { Some(json) } else { None };
        if json.zip(self.plan.placeholder.as_ref()).is_some_and(|(json, mark)| mark.eat_json(&mut Scanner::new(json))) {
            let cause =
                "is left unchanged, so the update names no table: set REPLICA IDENTITY FULL on the source table";
            return Err(RecordError::in_field(&self.route_by.columns[index], cause));
        }
        let is_keyed = self.plan.features.is_keyed;
        let is_doubtful = found.is_none() || (event.may_have_dummies && json.is_some_and(is_dummy));
        if !is_doubtful || named.paths.is_empty() || !(is_keyed || event.operation.is_delete()) {
            return Ok(found);
        }
        // The Kafka key fills the key columns that a row lacks.
        let key = self.finder.kafka_key(consumed).fields().map(Value::Json);
        if let Some(json) = key.map_or(Ok(None), |key| key.find_any(&named.paths))? {
            return Ok(Some(FoundValue::Json(json)));
        }
        // An update that comes with former values has the whole row, less its nulls.
        if let Some(partial) = self.plan.partial_row(event).filter(|partial| partial.nulled.is_none())
            && partial.leaves_out(&named.depends_on)?
        {
            return Err(RecordError::in_field(
                &self.route_by.columns[index],
                "is not in the update, which therefore names no table. Have the source send it in each change, \
                 or route by a part of the key",
            ));
        }
        if is_keyed && event.operation == Operation::Delete && !self.has_more_than_key(event.row, key)? {
            return Err(RecordError::in_field(
                &self.route_by.columns[index],
                "is not in the delete, which therefore names no table. Have the source send the whole row \
                 (REPLICA IDENTITY FULL), or route by a part of the key",
            ));
        }
        Ok(found)
    }

    /// Whether a delete has the whole row, so that a value which it lacks was null in the row too.
    fn has_more_than_key(&self, row: Option<Value<'a>>, key: Option<Value<'a>>) -> RecordResult<bool> {
        let Some(row) = row else { return Ok(false) };
        for field in row.field_names()?.iter().filter(|field| !field.starts_with("__")) {
            let is_key = self.plan.config.key.iter().any(|column| same_name(column, field))
                || key.map_or(Ok(None), |key| key.find(field))?.is_some();
            if !is_key && !row.find(field)?.is_none_or(is_dummy) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether an event without that value goes to `unrouted`. If not, it is skipped.
    fn may_lack_value(&self, index: usize, event: &Event<'a>) -> RecordResult<bool> {
        match (event.operation, self.plan.config.on_truncate) {
            (Operation::Tombstone, _) => Ok(false),
            (Operation::Truncate, OnTruncate::Ignore) if self.plan.features.is_keyed => Ok(false),
            (Operation::Truncate, _) if self.plan.features.is_keyed => Err(RecordError::new(format_args!(
                "the source table was truncated, and the event has no `{}` to name a table: set `on_truncate` to `ignore`",
                self.route_by.columns[index]
            ))
            .halting()),
            _ => Ok(true),
        }
    }

    /// The value in the row `before` an update. The outer `None` says that it is not given, and so has not changed.
    fn former_value(
        &mut self,
        index: usize,
        before: Value<'a>,
        bound: BoundEvent<'a, '_>,
    ) -> RecordResult<Option<Option<FoundValue<'a>>>> {
        let named = &self.values[index];
        let event = &Event { row: Some(before), ..*bound.event };
        if let found @ Some(_) = self.finder.named(named, BoundEvent { event, ..bound })? {
            return Ok(Some(found));
        }
        let is_null = named.paths.iter().any(|path| before.find(path).is_ok_and(|found| found.is_some()));
        Ok(is_null.then_some(None))
    }
}

fn text(value: Option<FoundValue<'_>>) -> RecordResult<Option<Cow<'_, str>>> {
    value.map(text_of_found).transpose()
}

/// Call it for an event that no table takes. A value of several objects is found out only by reading past the first.
pub fn pass_over(event: &Event<'_>) -> RecordResult<()> {
    event.row.map_or(Ok(()), Value::check_syntax)
}
