//! One alternative of a JSON schema, after its unions have been multiplied out.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::pattern::Pattern;

/// The keywords that narrow the values of one type.
const CONSTRAINTS: &str = "properties required additionalProperties patternProperties propertyNames minProperties \
    maxProperties items prefixItems minItems maxItems minLength maxLength pattern format minimum maximum \
    exclusiveMinimum exclusiveMaximum multipleOf";
/// No answer is this long, so a greater count of characters or items is no bound.
const UNREACHABLE_COUNT: u64 = 1 << 30;

/// A set of JSON types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Types(u8);

impl Types {
    pub const NULL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    /// The numbers that are no integers.
    pub const FRACTION: Self = Self(8);
    pub const STRING: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const ALL: Self = Self(127);

    /// Parses the value of `type`: a name or a list of names. `None` if a name is unknown.
    pub fn named(names: &Value) -> Option<Self> {
        if let Value::Array(names) = names {
            return names.iter().try_fold(Self(0), |all, name| Some(Self(all.0 | Self::named(name)?.0)));
        }
        // Gemini's schemas have type names in capitals.
        Some(match names.as_str()?.to_lowercase().as_str() {
            "null" => Self::NULL,
            "boolean" => Self::BOOLEAN,
            "integer" => Self::INTEGER,
            "number" => Self(Self::INTEGER.0 | Self::FRACTION.0),
            "string" => Self::STRING,
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => return None,
        })
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => Self::INTEGER,
            Value::Number(_) => Self::FRACTION,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// The JSON values that have one of `types` and satisfy every schema in `parts`.
#[derive(Clone)]
pub(super) struct Branch<'a> {
    pub types: Types,
    /// The only values, if `enum` or `const` lists them.
    pub values: Option<Vec<&'a Value>>,
    /// The schemas that have constraints. Their references and unions have been dealt with.
    pub parts: Vec<&'a Value>,
}

impl<'a> Branch<'a> {
    pub const ANY: Self = Self { types: Types::ALL, values: None, parts: Vec::new() };

    /// Keeps the values of these types. `None` if none is left.
    pub fn restricted_to(mut self, types: Types) -> Option<Self> {
        self.types.0 &= types.0;
        if let Some(values) = &mut self.values {
            values.retain(|value| types.overlaps(Types::of(value)));
            self.types = Types(values.iter().fold(0, |all, value| all | Types::of(value).0));
        }
        (self.types.0 != 0).then_some(self)
    }

    /// Adds a schema's own keywords, without following its references and unions. `None` if no value is left.
    pub fn and(mut self, schema: &'a Value) -> Option<Self> {
        let constant = schema.get("const").map(std::slice::from_ref);
        for listed in schema["enum"].as_array().map(Vec::as_slice).into_iter().chain(constant) {
            match &mut self.values {
                Some(values) => {
                    let listed: HashSet<_> = listed.iter().collect();
                    values.retain(|value| listed.contains(value));
                }
                None => self.values = Some(listed.iter().collect()),
            }
        }
        let constrains = CONSTRAINTS.split(' ').any(|keyword| schema.get(keyword).is_some());
        if constrains && !self.parts.iter().any(|part| std::ptr::eq(*part, schema)) {
            self.parts.push(schema);
        }
        self.drop_excluded_values();
        let mut types = Types(self.types.0 & Types::named(&schema["type"]).unwrap_or(Types::ALL).0);
        for (counted, noun) in
            [(Types::STRING, "Length"), (Types::ARRAY, "Items"), (Types::OBJECT, "Properties")]
        {
            if matches!(self.counts(noun), (min, Some(max)) if min > max) {
                types.0 &= !counted.0;
            }
        }
        self.restricted_to(types)
    }

    /// Each part's value for a keyword.
    pub fn keyword(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    /// The tightest bounds on a count. For the `noun` "Items", those are from `minItems` and `maxItems`.
    pub fn counts(&self, noun: &str) -> (u64, Option<u64>) {
        let [min, max] = ["min", "max"].map(|end| {
            Vec::from_iter(self.keyword(&format!("{end}{noun}")).filter_map(Value::as_f64).map(|n| n as u64))
        });
        let max = max.into_iter().min().filter(|&max| max < UNREACHABLE_COUNT);
        (min.into_iter().max().unwrap_or(0).min(UNREACHABLE_COUNT), max)
    }

    /// The numbers that are within the bounds.
    pub fn range(&self) -> RangeInclusive<f64> {
        let tightest =
            |inclusive: &str, exclusive: &str, inward: fn(f64) -> f64, tighter: fn(f64, f64) -> f64| {
                let bounds = self.parts.iter().flat_map(|part| {
                    // In draft 4, `exclusiveMinimum` is a switch on `minimum`.
                    let switched = |bound| if part[exclusive] == true { inward(bound) } else { bound };
                    [part[inclusive].as_f64().map(switched), part[exclusive].as_f64().map(inward)]
                });
                bounds.flatten().reduce(tighter)
            };
        let low = tightest("minimum", "exclusiveMinimum", f64::next_up, f64::max);
        let high = tightest("maximum", "exclusiveMaximum", f64::next_down, f64::min);
        low.unwrap_or(f64::MIN)..=high.unwrap_or(f64::MAX)
    }

    /// Drops the listed strings and numbers that are out of bounds, or do not match the patterns.
    fn drop_excluded_values(&mut self) {
        let Some(mut values) = self.values.take() else { return };
        let (min, max) = self.counts("Length");
        let range = self.range();
        let patterns =
            Vec::from_iter(self.keyword("pattern").filter_map(|pattern| Pattern::parse(pattern.as_str()?)));
        values.retain(|value| match value {
            Value::String(text) => {
                (min..=max.unwrap_or(u64::MAX)).contains(&(text.chars().count() as u64))
                    && patterns.iter().all(|pattern| pattern.matches(text))
            }
            other => other.as_f64().is_none_or(|number| range.contains(&number)),
        });
        self.values = Some(values);
    }

    /// Whether their types or their listed values show that no value is in both.
    pub fn excludes(&self, other: &Self) -> bool {
        let are_disjoint = |(ours, theirs): (&Vec<&Value>, &Vec<&Value>)| {
            // 1 and 1.0 are the same number.
            let key = |value: &&Value| value.as_f64().map_or_else(|| (*value).clone(), Value::from);
            ours.iter().map(key).collect::<HashSet<_>>().is_disjoint(&theirs.iter().map(key).collect())
        };
        !self.types.overlaps(other.types)
            || self.values.as_ref().zip(other.values.as_ref()).is_some_and(are_disjoint)
    }
}
