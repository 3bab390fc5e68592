// SPDX-License-Identifier: GPL-2.0

//! An event's fields as values: numbers, text, arrays and stacks.

use super::Value;
use pmuclock_formats::tracedat::{Event, Field, Format, TraceDat};

pub(super) fn of<'a>(trace: &TraceDat, format: &'a Format, event: &Event) -> Vec<(&'a str, Value)> {
    let value = |field: &'a Field| {
        let value = match (format.system.as_str(), field.name.as_str()) {
            ("ftrace", "caller") => stack(trace, format, field, event),
            _ => value(trace, field, event.data)?,
        };
        Some((field.name.as_str(), value))
    };
    format.fields.iter().filter_map(value).collect()
}

fn value(trace: &TraceDat, field: &Field, event: &[u8]) -> Option<Value> {
    if field.is_text() {
        return field.text(event).map(Value::Text);
    }
    let Some(number) = field.number(event) else {
        let elements = field.elements(field.bytes(event)?, trace.long);
        let elements = Vec::from_iter(elements.map(|number| scalar(field, number).to_string()));
        return Some(Value::Text(format!("[{}]", elements.join(", "))));
    };
    let string = trace.string_at(number).filter(|_| field.is_pointer);
    Some(string.map_or(scalar(field, number), |text| Value::Text(text.into())))
}

fn scalar(field: &Field, number: u64) -> Value {
    match number {
        _ if field.signed => Value::Signed(number as i64),
        // Perfetto would show this number as negative. It is most likely an address or a mask.
        _ if number > i64::MAX as u64 => Value::Address(number),
        _ => Value::Unsigned(number),
    }
}

/// A stack trace as text, with the innermost function first. The kernel writes as many addresses as
/// there are, whatever size the format gives for the field.
fn stack(trace: &TraceDat, format: &Format, field: &Field, event: &Event) -> Value {
    let bytes = event.data.get(field.offset..).unwrap_or_default();
    let depth = event
        .number("size")
        .map_or(usize::MAX, |size| size as usize);
    let end = u64::MAX >> (64 - 8 * trace.long);
    let addresses = field.elements(bytes, trace.long).take(depth);
    let name = |address| match format.name.as_str() {
        "user_stack" => format!("{address:#x}").into(),
        _ => trace.symbols.containing(address),
    };
    let names = addresses.take_while(|&at| at != 0 && at != end).map(name);
    Value::Text(Vec::from_iter(names).join(" <= "))
}
