//! Numbers in the JSON of a call's arguments. `serde_json::Value` would round a long one to a float, so they are set aside as text.

/// Replaces each number for which `replace` gives other text. Text that is no JSON stays no JSON.
pub(crate) fn map_numbers(json: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
    let mut result = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (before, token) = rest.split_at(start);
        let is_string = token.starts_with('"');
        let len = match is_string {
            true => string_len(token),
            false => token.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(token.len()),
        };
        let (token, after) = token.split_at(len);
        let is_number = !is_string && serde_json::from_str::<serde::de::IgnoredAny>(token).is_ok();
        result += before;
        result += is_number.then(|| replace(token)).flatten().as_deref().unwrap_or(token);
        rest = after;
    }
    result + rest
}

/// The length in bytes of the JSON string that a text starts with, including its quotes.
fn string_len(text: &str) -> usize {
    let mut is_escaped = false;
    for (at, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return at + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

/// Whether an `f64` keeps all the significant digits of a number.
pub(crate) fn fits_a_float(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        String::from_iter(mantissa.chars().filter(char::is_ascii_digit)).trim_matches('0').to_owned()
    };
    number.parse::<f64>().is_ok_and(|float| digits(&format!("{float:e}")) == digits(number))
}

/// Integers that stand for other numbers while a prompt is rendered.
pub(crate) struct Placeholders {
    /// The start of each placeholder: a 1 and 12 random digits, which no message has. Seven more digits give its index, and
    /// the whole fits in 64 bits.
    prefix: String,
    numbers: Vec<String>,
}

impl Placeholders {
    const INDEX_DIGITS: usize = 7;

    pub fn new() -> Self {
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        Self { prefix: format!("1{:012}", random % 800_000_000_000), numbers: Vec::new() }
    }

    /// The JSON, with a placeholder for each number that would not be printed as it is written.
    pub fn hide(&mut self, json: &str) -> String {
        self.hide_unless(json, |number| number.parse::<i64>().is_ok_and(|whole| whole.to_string() == number))
    }

    /// The JSON, with a placeholder for each number that would lose digits, and for each integer that would become a float.
    pub fn hide_inexact(&mut self, json: &str) -> String {
        self.hide_unless(json, |number| match number.contains(['.', 'e', 'E']) {
            true => fits_a_float(number),
            false => number.parse::<i64>().is_ok(),
        })
    }

    fn hide_unless(&mut self, json: &str, survives: impl Fn(&str) -> bool) -> String {
        map_numbers(json, |number| {
            let index = self.numbers.len();
            (!survives(number) && index < 10usize.pow(Self::INDEX_DIGITS as u32)).then(|| {
                self.numbers.push(number.to_owned());
                format!("{}{index:0width$}", self.prefix, width = Self::INDEX_DIGITS)
            })
        })
    }

    /// Appends a part of the rendered text, with the numbers back in it.
    pub fn restore(&self, rendered: &str, out: &mut String) {
        let mut parts = rendered.split(&self.prefix);
        out.extend(parts.next());
        for part in parts {
            let index = part.get(..Self::INDEX_DIGITS).and_then(|digits| digits.parse::<usize>().ok());
            match index.and_then(|index| self.numbers.get(index)) {
                Some(number) => out.extend([number, &part[Self::INDEX_DIGITS..]]),
                None => out.extend([&self.prefix, part]),
            }
        }
    }
}
