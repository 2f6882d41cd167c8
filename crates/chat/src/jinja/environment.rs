//! The Jinja that `transformers` offers a chat template, on MiniJinja.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::tojson::{python_text, tojson};

/// Instructions that a template may run. It comes with a downloaded file, and must not hang the program.
const FUEL: u64 = 20_000_000;
const NAME: &str = "chat";

/// A compiled template.
pub(super) struct Program(Environment<'static>);

impl Program {
    pub fn compile(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(|out, state, value| {
            minijinja::escape_formatter(out, state, &with_python_floats(value))
        });
        environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_filter("tojson", tojson);
        environment.add_filter("string", |state: &State, value: &Value| {
            minijinja::filters::string(state, &with_python_floats(value))
        });
        // In Python, `None` cannot be iterated over, and whatever has a length and items is a sequence.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_test("sequence", |value: &Value| {
            use ValueKind::{Iterable, Map, Seq, String, Undefined};
            matches!(value.kind(), Iterable | Map | Seq | String | Undefined)
        });
        // Line endings are normalized, as Python's Jinja does.
        environment.add_template_owned(NAME, without_generation_tags(&source.replace("\r\n", "\n")))?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: Value) -> Result<String, Error> {
        self.0.get_template(NAME)?.render(variables)
    }
}

/// The function `strftime_now`, which gives the same time however often it is called.
pub(super) fn strftime_now(now: DateTime) -> Value {
    Value::from_function(move |format: String| {
        // Python's time has no zone either, and prints nothing for one.
        let format = format.replace("%z", "").replace("%Z", "");
        let config = Config::new().custom(PosixCustom::new()).lenient(true);
        let text = BrokenDownTime::from(now).to_string_with_config(&config, format);
        text.map_err(|cause| Error::new(ErrorKind::InvalidOperation, cause.to_string()))
    })
}

fn with_python_floats(value: &Value) -> Value {
    if value.is_number() { python_text(value).into() } else { value.clone() }
}

/// `{% generation %}` marks the tokens that are trained on, and renders its body in a scope of its own. So does `{% with %}`.
fn without_generation_tags(source: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    let tags = source.split_inclusive("{%").map(|rest| {
        let keyword = rest.split_once("%}").map(|(tag, _)| tag.trim_matches(is_padding));
        match keyword {
            Some("generation" | "endgeneration") => rest.replacen("generation", "with", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect()
}
