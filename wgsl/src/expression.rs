//! The unsigned integer expressions of directives, with C's operators and precedence.

type Operator = (&'static str, fn(u32, u32) -> Option<u32>);

/// From the loosest binding to the tightest.
const LEVELS: [&[Operator]; 5] = [
    &[("||", |a, b| Some((a != 0 || b != 0).into()))],
    &[("&&", |a, b| Some((a != 0 && b != 0).into()))],
    &[
        ("==", |a, b| Some((a == b).into())),
        ("!=", |a, b| Some((a != b).into())),
        ("<=", |a, b| Some((a <= b).into())),
        (">=", |a, b| Some((a >= b).into())),
        ("<", |a, b| Some((a < b).into())),
        (">", |a, b| Some((a > b).into())),
    ],
    &[("+", u32::checked_add), ("-", u32::checked_sub)],
    &[("*", u32::checked_mul), ("/", u32::checked_div), ("%", u32::checked_rem)],
];

pub(crate) fn evaluate(text: &str, lookup: &dyn Fn(&str) -> Option<u32>) -> Result<u32, String> {
    let mut parser = Parser { rest: text, lookup };
    let value = parser.binary(0)?;
    match parser.rest.trim() {
        "" => Ok(value),
        rest => Err(format!("unexpected `{rest}`")),
    }
}

struct Parser<'a> {
    rest: &'a str,
    lookup: &'a dyn Fn(&str) -> Option<u32>,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn binary(&mut self, level: usize) -> Result<u32, String> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some((symbol, apply)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            let right = self.binary(level + 1)?;
            left = apply(left, right).ok_or_else(|| format!("{left} {symbol} {right} is out of range"))?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<u32, String> {
        if self.eat("!") {
            return Ok((self.operand()? == 0).into());
        }
        if self.eat("(") {
            let value = self.binary(0)?;
            return if self.eat(")") { Ok(value) } else { Err("a `)` is missing".to_owned()) };
        }
        let rest = self.rest.trim_start();
        let word_end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let word = &rest[..word_end];
        self.rest = &rest[word_end..];
        word.parse()
            .ok()
            .or_else(|| (self.lookup)(word))
            .ok_or_else(|| format!("`{word}` is not a defined number"))
    }
}

#[cfg(test)]
mod tests {
    use super::evaluate;

    #[test]
    fn precedence_and_errors() {
        let value = |text| evaluate(text, &|name| (name == "N").then_some(4));
        assert_eq!(value("((1 + N) * N + 3) / 4"), Ok(5));
        assert_eq!(value("10 - 2 - 3 * 2"), Ok(2));
        assert_eq!(value("!0 && N >= 4 || 0"), Ok(1));
        assert_eq!(value("M"), Err("`M` is not a defined number".to_owned()));
        assert_eq!(value("1 - N"), Err("1 - 4 is out of range".to_owned()));
    }
}
