//! The members of an object, or the parameters of a call, in any order.
//!
//! A grammar that fixed the order would make a model lose each optional member that it meant to write after a later one. So
//! this uses two of llguidance's parametric rules, whose 64-bit parameter has a bit for each member that has been written,
//! and up to two counters.

use super::rules::{Kind, Rules, any_of};

const PARAMETER_BITS: usize = 64;
const COUNTER_BITS: usize = 12;
/// The most that a counter holds.
pub(super) const MAX_COUNT: usize = (1 << COUNTER_BITS) - 1;

/// Each member is an expression for a name and its value.
#[derive(Default)]
pub(super) struct Members {
    /// The members that must occur: at most [`MAX_COUNT`].
    pub required: Vec<String>,
    pub optional: Vec<String>,
    /// Members that stand for many names, such as `additionalProperties`, and so may repeat.
    pub repeatable: Vec<String>,
    /// Bounds on the number of members beside the required ones, up to [`MAX_COUNT`].
    pub min_extra: usize,
    pub max_extra: Option<usize>,
}

impl Members {
    /// An expression for all the members, with `separator` between each two.
    pub fn in_any_order(mut self, separator: &str, rules: &mut Rules) -> String {
        if self.max_extra == Some(0) || (self.optional.is_empty() && self.repeatable.is_empty()) {
            self = Self { required: self.required, ..Self::default() };
        }
        // Members that get no bit can repeat, and a weak model would never stop.
        if self.repeatable.is_empty() && self.required.len() + self.optional.len() > PARAMETER_BITS {
            self.max_extra =
                self.max_extra.or(Some(self.optional.len()).filter(|count| (1..=MAX_COUNT).contains(count)));
        }
        let is_counted = self.min_extra > 0 || self.max_extra.is_some();
        if self.required.is_empty() && self.optional.is_empty() && !is_counted {
            if self.repeatable.is_empty() {
                return "\"\"".to_owned();
            }
            let member = rules.plain(any_of(&self.repeatable));
            return format!("({member} ({separator} {member})*)?");
        }

        // The counters take the top of the parameter. Required members that get no bit come in their own order, counted
        // by `queued`, which loses nothing. Optional ones that get none may repeat.
        let mut bits = PARAMETER_BITS;
        let mut counter = |is_needed: &dyn Fn(usize) -> bool| {
            let is_needed = is_needed(bits);
            bits -= if is_needed { COUNTER_BITS } else { 0 };
            is_needed.then(|| format!("[{bits}:{}]", bits + COUNTER_BITS))
        };
        let extra = counter(&|_| is_counted);
        let queued = counter(&|bits| self.required.len() > bits);
        let queue = self.required.split_off(self.required.len().min(bits));
        let required_bits = self.required.len();
        self.repeatable.extend(self.optional.split_off(self.optional.len().min(bits - required_bits)));
        let all_bits = required_bits + self.optional.len();

        // `next` starts with a member, and `rest` follows one.
        let next = rules.declare(Kind::Parametric);
        let rest = rules.declare(Kind::Parametric);
        let has_room = extra.as_ref().zip(self.max_extra).map(|(extra, max)| format!("lt({extra}, {max})"));
        let mut alternatives = Vec::new();
        for (bit, member) in self.required.iter().enumerate() {
            alternatives.push(format!("{member} {rest}::set_bit({bit}) %if bit_clear({bit})"));
        }
        for (index, member) in queue.iter().enumerate() {
            let queued = queued.as_ref().expect("a queue has a counter");
            alternatives.push(format!("{member} {rest}::incr({queued}) %if eq({queued}, {index})"));
        }
        for (bit, member) in (required_bits..).zip(&self.optional) {
            // A reference changes the parameter in one way only, so counting takes a rule of its own.
            let start = match &extra {
                Some(extra) => {
                    rules.add(Kind::Parametric, format!("{member} {rest}::incr({extra})")).to_string()
                }
                None => format!("{member} {rest}"),
            };
            let condition = all([Some(format!("bit_clear({bit})")), has_room.clone()]);
            alternatives.push(format!("{start}::set_bit({bit}) %if {condition}"));
        }
        for member in &self.repeatable {
            let change = extra.as_ref().map_or("_".to_owned(), |extra| format!("incr({extra})"));
            alternatives.push(format!("{member} {rest}::{change} %if {}", all([has_room.clone()])));
        }
        rules.define(next, alternatives.join(" | "));

        let has_required = all([
            (required_bits > 0).then(|| format!("is_ones([0:{required_bits}])")),
            queued.map(|queued| format!("eq({queued}, {})", queue.len())),
        ]);
        let has_enough = extra.map(|extra| format!("ge({extra}, {})", self.min_extra));
        let has_unused = match (self.repeatable.is_empty(), self.optional.is_empty()) {
            (false, _) => None,
            (true, false) => Some(format!("not(is_ones([{required_bits}:{all_bits}]))")),
            (true, true) => Some("not(true)".to_owned()),
        };
        let may_end = all([Some(has_required.clone()), has_enough]);
        let may_go_on = format!("or(not({has_required}), {})", all([has_unused, has_room]));
        rules.define(rest, format!("\"\" %if {may_end} | {separator} {next}::_ %if {may_go_on}"));

        let may_be_empty = required_bits == 0 && self.min_extra == 0;
        format!("({next}::0x0){}", if may_be_empty { "?" } else { "" })
    }
}

/// A condition that holds if all that are given do.
fn all<const N: usize>(conditions: [Option<String>; N]) -> String {
    conditions
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("and({a}, {b})"))
        .unwrap_or_else(|| "true".to_owned())
}
