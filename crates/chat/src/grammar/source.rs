//! Combines a response format and the tools' schemas into the rules of one grammar.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::compiler::Compiler;
use super::rules::{Rule, Rules, any_of};
use super::schema::Schema;
use super::{Constraints, calls, cause, pattern};
use crate::calls::ParameterTypes;
use crate::{CallFormat, Error, Format, Result};

pub(super) const FORMAT: &str = "the response format";

/// The rules of one grammar, as its schemas are compiled.
pub(super) struct Source<'g> {
    pub rules: Rules,
    checker: &'g Checker<'g>,
    pub unenforced: Vec<String>,
    pub parameter_types: ParameterTypes,
}

impl<'g> Source<'g> {
    pub fn new(checker: &'g Checker<'g>) -> Self {
        Self {
            rules: Rules::default(),
            checker,
            unenforced: Vec::new(),
            parameter_types: ParameterTypes::default(),
        }
    }

    /// The rule for the whole answer.
    pub fn start(&mut self, constraints: &Constraints, format: CallFormat) -> Result<Rule> {
        let lead = if constraints.allows_line_breaks { calls::LINE_BREAKS } else { "" };
        let mut options =
            Vec::from_iter(self.text(&constraints.format)?.map(|text| format!("{lead} {text}")));
        let mut tools = Vec::new();
        let mut types = ParameterTypes::default();
        for tool in &constraints.tools {
            let what = format!("the schema of the tool {:?}", tool.name);
            let schema = Schema::new(&tool.parameters, tool.strict, self.checker.deadline);
            tools.push(
                self.compile(what, schema, |compiler| Ok(calls::call(tool, format, &mut types, compiler)))?,
            );
        }
        self.parameter_types = types;
        if !tools.is_empty() {
            options.push(calls::block(&tools, constraints.is_single, format, &mut self.rules).to_string());
        }
        Ok(self.rules.plain(any_of(options)))
    }

    fn text(&mut self, format: &Format) -> Result<Option<Rule>> {
        match format {
            Format::Text => Ok(None),
            Format::Object => self.json(&json!({ "type": "object" }), true).map(Some),
            Format::Schema { schema, strict } => self.json(schema, *strict).map(Some),
            Format::Regex(regex) => {
                let regex = pattern::lark(regex);
                let refusal = |cause| Error::Grammar { what: FORMAT.to_owned(), cause };
                self.checker.matcher(&format!("start: {regex}")).map_err(refusal)?;
                Ok(Some(self.rules.terminal(regex)))
            }
        }
    }

    fn json(&mut self, schema: &Value, is_strict: bool) -> Result<Rule> {
        self.compile(FORMAT.to_owned(), Schema::new(schema, is_strict, self.checker.deadline), |compiler| {
            let values = compiler.schema.branches([schema]);
            if values.is_empty() {
                Err("no value satisfies it".to_owned())
            } else {
                Ok(compiler.value(&values))
            }
        })
    }

    /// Compiles one schema, which `what` names. A strict one is refused unless all of it is enforced.
    fn compile<'a>(
        &mut self,
        what: String,
        schema: Schema<'a>,
        top: impl FnOnce(&mut Compiler<'a, '_>) -> Result<Rule, String>,
    ) -> Result<Rule> {
        let is_strict = schema.is_strict;
        let mut compiler = Compiler::new(schema, &mut self.rules, self.checker);
        let rule = top(&mut compiler).map_err(|cause| Error::Grammar { what: what.clone(), cause })?;
        let unenforced = compiler.finish().join(", ");
        if is_strict && !unenforced.is_empty() {
            return Err(Error::Grammar {
                what,
                cause: format!("it is strict, and minke has no grammar for this in it: {unenforced}"),
            });
        }
        self.unenforced
            .extend((!unenforced.is_empty()).then(|| format!("in {what}, not enforced: {unenforced}")));
        Ok(rule)
    }
}

/// Asks llguidance whether parts of a grammar compile, and memoizes the answers. After the deadline, every new part is
/// rejected.
pub(super) struct Checker<'g> {
    factory: &'g ParserFactory,
    pub deadline: Instant,
    verdicts: RefCell<HashMap<String, bool>>,
}

impl<'g> Checker<'g> {
    pub fn new(factory: &'g ParserFactory, time_limit: Duration) -> Self {
        Self { factory, deadline: Instant::now() + time_limit, verdicts: RefCell::default() }
    }

    pub fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Whether a grammar compiles, and allows some text.
    pub fn accepts(&self, grammar: &str) -> bool {
        let mut verdicts = self.verdicts.borrow_mut();
        *verdicts
            .entry(grammar.to_owned())
            .or_insert_with(|| !self.is_late() && self.matcher(grammar).is_ok())
    }

    pub fn accepts_terminal(&self, expression: &str) -> bool {
        self.accepts(&format!("start: T\nT: {expression} \".\""))
    }

    pub fn matcher(&self, grammar: &str) -> Result<Matcher, String> {
        let parser =
            self.factory.create_parser(TopLevelGrammar::from_lark(grammar.to_owned())).map_err(cause)?;
        let mut matcher = Matcher::new(Ok(parser));
        matcher.compute_mask_or_eos().map_err(cause)?;
        Ok(matcher)
    }
}
