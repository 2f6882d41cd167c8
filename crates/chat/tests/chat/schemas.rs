//! Grammars against the `jsonschema` crate, without a model: they must allow all that a schema admits, and nothing else.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use minke_chat::{
    AnswerParser, Calling, Constrainer, Constraints, Conversation, Format, Grammar, Grammars, Piece, Tool,
};
use minke_engine::LogitsProcessor;
use minke_formats::{Checkpoint, Rng};
use minke_testing::{fixture, read_json};
use minke_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

const VOCABULARY: usize = 768;

const STOP: u32 = 1;

/// Only so that a hang fails its test, and not the whole run.
const TIMEOUT: Duration = Duration::from_secs(120);

static TOKENIZER: LazyLock<Arc<Tokenizer>> =
    LazyLock::new(|| Tokenizer::of(&Checkpoint::open(&fixture("trained")).unwrap()).unwrap().into());

fn compile(conversation: &Conversation, time_limit: Duration) -> Result<Arc<Grammar>, String> {
    let grammars = Grammars::new(TOKENIZER.clone(), VOCABULARY, &[STOP], Default::default());
    let constraints = Constraints::of(conversation, &AnswerParser::raw(), Default::default()).unwrap();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(minke_chat::COMPILER_STACK_BYTES);
        let compiler = thread.spawn_scoped(scope, || grammars.compile(&constraints, time_limit)).unwrap();
        compiler.join().unwrap().map_err(|error| error.to_string())
    })
}

pub fn tool(name: &str, parameters: &Value, strict: bool) -> Tool {
    Tool {
        name: name.to_owned(),
        description: String::new(),
        parameters: parameters.clone(),
        strict,
        deferred: false,
    }
}

fn calling(tools: Vec<Tool>) -> Conversation {
    Conversation {
        tools,
        calling: Calling { required: true, single: true, only: None },
        ..Conversation::default()
    }
}

/// A schema's grammar: as a response format, or as the parameters of a tool called `f`.
struct Subject {
    grammar: Arc<Grammar>,
    is_call: bool,
}

impl Subject {
    fn both(schema: &Value, strict: bool) -> [Result<Self, String>; 2] {
        let format = Conversation {
            format: Format::Schema { schema: schema.clone(), strict },
            ..Conversation::default()
        };
        [(format, false), (calling(vec![tool("f", schema, strict)]), true)]
            .map(|(conversation, is_call)| Ok(Self { grammar: compile(&conversation, TIMEOUT)?, is_call }))
    }

    fn start(&self) -> (Constrainer, AnswerParser) {
        let mut parser = AnswerParser::raw();
        if self.is_call {
            parser.expect(&calling(vec![tool("f", &json!({}), false)]));
        }
        (Constrainer::new(&parser, TOKENIZER.clone(), None).with(Some(self.grammar.clone()), false), parser)
    }

    fn allows_text(&self, text: &str) -> bool {
        let (mut constrainer, _) = self.start();
        let tokens = TOKENIZER.encode_marked(text, &TOKENIZER.find_controls(text)).unwrap();
        tokens.into_iter().chain([STOP]).all(|token| {
            let mut logits = vec![0.0; VOCABULARY];
            constrainer.mask(&mut logits).unwrap();
            constrainer.accept(token);
            logits[token as usize] == 0.0
        })
    }

    /// Whether the grammar allows this value, written with the keys of each object in a random order.
    fn allows(&self, value: &Value, rng: &mut Rng) -> bool {
        let value = shuffled(value, rng);
        if !self.is_call {
            return self.allows_text(&if rng.below(2) == 0 {
                format!("{value}")
            } else {
                format!("{value:#}")
            });
        }
        let parameters = value.as_object().unwrap().iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!(
                "<｜DSML｜parameter name=\"{name}\" string=\"{}\">{text}</｜DSML｜parameter>\n",
                value.is_string()
            )
        });
        let call =
            format!("<｜DSML｜invoke name=\"f\">\n{}</｜DSML｜invoke>\n", String::from_iter(parameters));
        self.allows_text(&format!("<｜DSML｜tool_calls>\n{call}</｜DSML｜tool_calls>"))
    }

    /// The JSON of a random walk through the grammar, which prefers tokens that close something. `None` if it goes on too
    /// long.
    fn sample(&self, rng: &mut Rng) -> Option<String> {
        let (mut constrainer, mut parser) = self.start();
        let mut json = String::new();
        for _ in 0..3000 {
            let mut logits = vec![0.0f32; VOCABULARY];
            constrainer.mask(&mut logits).unwrap();
            let allowed =
                Vec::from_iter((0..VOCABULARY as u32).filter(|&token| logits[token as usize] == 0.0));
            if allowed.contains(&STOP) {
                return Some(json);
            }
            let closes = |token: &&u32| {
                TOKENIZER.text(&[**token]).contains(['"', ',', ']', '}', '<', '/', '｜', '>', '@'])
            };
            let closing = Vec::from_iter(allowed.iter().filter(closes).copied());
            let options = if closing.is_empty() || rng.below(4) == 0 { allowed } else { closing };
            let token = options[rng.below(options.len())];
            constrainer.accept(token);
            for piece in parser.push(token, &TOKENIZER) {
                if let Piece::Text(text) | Piece::Arguments(text) = piece {
                    json += &text;
                }
            }
        }
        None
    }
}

fn shuffled(value: &Value, rng: &mut Rng) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| shuffled(item, rng)).collect(),
        Value::Object(map) => {
            let mut members =
                Vec::from_iter(map.iter().map(|(name, value)| (name.clone(), shuffled(value, rng))));
            members.sort_by_cached_key(|_| rng.below(1 << 30));
            Value::Object(Map::from_iter(members))
        }
        scalar => scalar.clone(),
    }
}

/// `jsonschema` compares objects in the order of their keys.
fn sorted(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}

/// The schema of an object with one required parameter, `a`.
fn with_parameter(schema: Value) -> Value {
    json!({ "type": "object", "properties": { "a": schema }, "required": ["a"], "additionalProperties": false })
}

/// Returns how many random walks have ended, and so have been validated.
fn assert_samples_are_valid(subject: &Subject, schema: &Value, rng: &mut Rng) -> usize {
    let validator = jsonschema::options().should_validate_formats(false).build(schema).unwrap();
    // A number may be beyond the range of any float.
    let samples = (0..8).filter_map(|_| match serde_json::from_str::<Value>(&subject.sample(rng)?) {
        Err(error) if error.to_string().contains("out of range") => None,
        parsed => Some(parsed.unwrap()),
    });
    let samples = Vec::from_iter(samples);
    for value in &samples {
        assert!(validator.is_valid(&sorted(value)), "{value} against {schema}");
    }
    samples.len()
}

#[test]
fn what_pydantic_and_zod_generate_is_enforced_in_any_order() {
    let mut rng = Rng::new(1);
    let mut refused = Vec::new();
    let mut validated = 0;
    for case in read_json(&fixture("schemas.json")).as_array().unwrap() {
        let name = case["name"].as_str().unwrap();
        let schema = &case["schema"];
        for subject in Subject::both(schema, false).map(Result::unwrap) {
            assert!((0..4).all(|_| subject.allows(&case["value"], &mut rng)), "{name}");
            assert!(!subject.allows(&json!({}), &mut rng), "{name}");
        }
        match Subject::both(schema, true) {
            [Ok(format), Ok(call)] if !name.contains("OpenAPI") => {
                assert!(format.allows(&case["value"], &mut rng), "{name}");
                validated += [format, call]
                    .iter()
                    .map(|subject| assert_samples_are_valid(subject, schema, &mut rng))
                    .sum::<usize>();
            }
            [format, _] => refused.extend(format.err().map(|_| name.to_owned())),
        }
    }
    // It is refused for the `uniqueItems` of a set.
    assert_eq!(refused, ["order by pydantic"]);
    assert!(validated >= 20, "{validated}");
}

#[test]
fn each_keyword_allows_what_it_admits_and_nothing_else() {
    let flag = json!({ "type": "boolean" });
    let flags = json!({ "x": flag, "y": flag, "z": flag });
    let cases = [
        (
            json!({ "type": "string", "pattern": "^a$|^b+$|c$", "maxLength": 9 }),
            json!(["a", "bb", "xc"]),
            json!(["ab", "xa", "cx"]),
        ),
        (
            json!({ "type": "string", "pattern": "(^|,)a(,|$)", "maxLength": 5 }),
            json!(["a", "x,a,x"]),
            json!(["xa", "a,xxxx"]),
        ),
        (
            json!({ "enum": [{ "x": 1, "y": [2, "3"] }, "s", null] }),
            json!([{ "x": 1, "y": [2, "3"] }, "s", null]),
            json!([{ "x": 1 }, 1]),
        ),
        (
            json!({ "enum": [1, 5, "long", "s"], "maximum": 3, "maxLength": 1 }),
            json!([1, "s"]),
            json!([5, "long"]),
        ),
        (
            json!({ "type": "array", "prefixItems": [flag, { "const": 2 }], "items": { "const": 3 }, "minItems": 1, "maxItems": 4 }),
            json!([[true], [true, 2, 3, 3]]),
            json!([[], [true, 3], [true, 2, 3, 3, 3]]),
        ),
        (
            json!({ "type": "array", "items": flag, "minItems": 3 }),
            json!([[true, true, false], vec![true; 9]]),
            json!([[true, true]]),
        ),
        (json!({ "type": "array", "items": false }), json!([[]]), json!([[1]])),
        (
            json!({ "type": "object", "properties": flags, "required": ["x"], "additionalProperties": false, "minProperties": 2, "maxProperties": 2 }),
            json!([{ "x": true, "y": true }, { "x": true, "z": true }]),
            json!([{ "x": true }, { "y": true, "z": true }, { "x": true, "y": true, "z": true }]),
        ),
        (
            json!({ "type": "object", "additionalProperties": flag, "maxProperties": 2 }),
            json!([{}, { "p": true, "q": true }]),
            json!([{ "p": 1 }, { "p": true, "q": true, "r": true }]),
        ),
        (
            json!({ "type": "object", "properties": { "n1": { "maximum": 5 }, "no": false }, "patternProperties": { "^n\\d$": { "type": "integer" } }, "additionalProperties": flag }),
            json!([{ "n1": 5, "n2": 9, "k": true }]),
            json!([{ "n1": 6 }, { "n1": "s" }, { "n2": true }, { "no": true }, { "k": 1 }]),
        ),
        (
            json!({ "type": "object", "propertyNames": { "enum": ["p", "q"] }, "additionalProperties": flag }),
            json!([{ "q": true, "p": false }]),
            json!([{ "r": true }]),
        ),
        (
            json!({ "allOf": [{ "type": "object", "properties": { "x": flag }, "required": ["x"] }, { "properties": { "y": flag }, "required": ["y"], "maxProperties": 2 }] }),
            json!([{ "x": true, "y": false }]),
            json!([{ "x": true }, { "x": 1, "y": true }]),
        ),
        (
            json!({ "type": ["integer", "null"], "exclusiveMinimum": 0, "maximum": 9, "multipleOf": 3 }),
            json!([3, 9, null]),
            json!([0, 4, 12]),
        ),
        (
            json!({ "$id": "Node", "type": "object", "properties": { "next": { "$ref": "Node" } }, "additionalProperties": false }),
            json!([{ "next": { "next": {} } }]),
            json!([{ "next": 1 }]),
        ),
    ];
    let mut rng = Rng::new(2);
    for (schema, admitted, others) in cases {
        let schema = with_parameter(schema);
        for subject in Subject::both(&schema, true).map(Result::unwrap) {
            for (values, is_admitted) in [(&admitted, true), (&others, false)] {
                for value in values.as_array().unwrap().iter().map(|value| json!({ "a": value })) {
                    assert_eq!(
                        jsonschema::is_valid(&schema, &value),
                        is_admitted,
                        "{value} against {schema}"
                    );
                    assert!(
                        (0..3).all(|_| subject.allows(&value, &mut rng) == is_admitted),
                        "{value} against {schema}"
                    );
                }
            }
            assert!(assert_samples_are_valid(&subject, &schema, &mut rng) > 0, "{schema}");
        }
    }

    // `nullable` is OpenAPI's, so `jsonschema` lacks it.
    for nullable in [
        json!({ "type": "string", "nullable": true }),
        json!({ "nullable": true, "allOf": [{ "enum": ["s"] }] }),
    ] {
        for subject in Subject::both(&with_parameter(nullable), true).map(Result::unwrap) {
            assert_eq!(
                [json!(null), json!("s"), json!(1)].map(|a| subject.allows(&json!({ "a": a }), &mut rng)),
                [true, true, false]
            );
        }
    }
}

#[test]
fn wide_objects_take_any_order() {
    let names = Vec::from_iter((0..100).map(|number| format!("k{number}")));
    let all = |value: Value| Value::from_iter(names.iter().map(|name| (name.clone(), value.clone())));
    let mut rng = Rng::new(3);
    let schema =
        json!({ "type": "object", "properties": all(json!({ "const": 1 })), "required": names[90..] });
    for subject in Subject::both(&schema, true).map(Result::unwrap) {
        assert!(subject.allows(&all(json!(1)), &mut rng) && !subject.allows(&json!({ "k99": 1 }), &mut rng));
    }
    // Beyond 64, required ones come in their own order, and none can be lost.
    let schema = json!({ "type": "object", "properties": all(json!({ "const": 1 })), "required": names, "additionalProperties": false });
    let [format, _] = Subject::both(&schema, true);
    assert!(assert_samples_are_valid(&format.unwrap(), &schema, &mut rng) == 8);
}

#[test]
fn strings_may_have_bounds_of_real_sizes() {
    let mut rng = Rng::new(4);
    let text = |len: usize| String::from_iter("a@é <b> </｜D ".chars().cycle().take(len));
    for (max, pattern) in [(75, ""), (120, ""), (255, "^[^@]+@"), (2000, "@"), (5000, "")] {
        let schema =
            with_parameter(json!({ "type": "string", "minLength": 2, "maxLength": max, "pattern": pattern }));
        for subject in Subject::both(&schema, false).map(Result::unwrap) {
            let allowed =
                [1, 2, max, max + 1].map(|len| subject.allows(&json!({ "a": text(len) }), &mut rng));
            assert_eq!(allowed, [false, true, true, false], "{max}");
        }
    }
    for subject in Subject::both(&with_parameter(json!({ "type": "string", "maxLength": 1_000_000 })), true)
        .map(Result::unwrap)
    {
        assert!(subject.allows(&json!({ "a": text(20_000) }), &mut rng));
    }
}

#[test]
fn text_keeps_its_escapes_and_exponents() {
    let cases: [(_, &[&str], &[&str]); 6] = [
        (json!({ "type": "string", "maxLength": 3 }), &[r#""\u00e9\/\ud83d\udc0b""#], &[r#""\u00e9\/ab""#]),
        (
            json!({ "type": "string", "pattern": "^.+$" }),
            &[r#""caf\u00E9""#, r#""a\/b\ud83d\udc0b\"""#],
            &[r#""\n""#, r#""\u000a""#],
        ),
        (
            json!({ "type": "string", "pattern": "^[à-ü]/$" }),
            &[r#""\u00e0\/""#, r#""\u00fc/""#],
            &[r#""\u00df/""#, r#""\u00fd/""#],
        ),
        (
            json!({ "type": "number", "minimum": 1e-6, "maximum": 1 }),
            &["1e-5", "1.0e-06", "1e0", "0.5"],
            &["9e-7", "1.1e0", "-1e-5"],
        ),
        (
            json!({ "type": "number", "minimum": 0, "maximum": 1e9 }),
            &["3e8", "2.5E+6", "1e9", "1e-12"],
            &["2e9"],
        ),
        (json!({ "type": "number", "exclusiveMinimum": -10, "maximum": 10 }), &["-2e-5", "1e1"], &["-1e1"]),
    ];
    for (schema, allowed, others) in cases {
        let [format, _] = Subject::both(&schema, true);
        let format = format.unwrap();
        assert!(allowed.iter().all(|text| format.allows_text(text)), "{schema}");
        assert!(!others.iter().any(|text| format.allows_text(text)), "{schema}");
    }
}

/// MCP servers generated from an OpenAPI file have such tools: each carries the whole of a cycle of definitions.
#[test]
fn tools_that_share_definitions_share_rules() {
    let definition = |number: usize| {
        let mut properties = Value::from_iter(
            (0..8).map(|field| (format!("f{number}_{field}"), json!({ "type": "string", "maxLength": 99 }))),
        );
        properties["next"] = json!({ "$ref": format!("#/$defs/D{}", (number + 1) % 40) });
        (format!("D{number}"), json!({ "type": "object", "properties": properties }))
    };
    let definitions = Value::from_iter((0..40).map(definition));
    let tools = (0..300).map(|number| {
        let properties = (0..5).map(|field| {
            (format!("p{field}"), json!({ "$ref": format!("#/$defs/D{}", (number + field) % 40) }))
        });
        let name = if number == 0 { "f".to_owned() } else { format!("f{number}") };
        tool(
            &name,
            &json!({ "type": "object", "properties": Value::from_iter(properties), "$defs": definitions }),
            true,
        )
    });
    let subject = Subject { grammar: compile(&calling(tools.collect()), TIMEOUT).unwrap(), is_call: true };
    let allows = |value| subject.allows(&json!({ "p1": { "next": { "f2_0": value } } }), &mut Rng::new(5));
    assert!(allows(json!("text")) && !allows(json!(1)));
}

#[test]
fn a_long_chain_of_references_compiles() {
    let chain = |links: usize| {
        let link = |number: usize| {
            let next = json!({ "$ref": format!("#/$defs/{}", (number + 1) % links) });
            (
                number.to_string(),
                json!({ "type": "object", "properties": { format!("n{number}"): next }, "additionalProperties": false }),
            )
        };
        let schema = json!({ "$ref": "#/$defs/0", "$defs": Value::from_iter((0..links).map(link)) });
        compile(
            &Conversation { format: Format::Schema { schema, strict: true }, ..Conversation::default() },
            TIMEOUT,
        )
    };
    let subject = Subject { grammar: chain(5900).unwrap(), is_call: false };
    assert!(subject.allows_text(r#"{"n0":{"n1":{}}}"#) && !subject.allows_text(r#"{"n1":{}}"#));
    assert!(chain(6100).err().unwrap().contains("more than 30000 distinct rules"));
}

#[test]
fn only_a_strict_schema_is_refused() {
    let cases = [
        (json!({ "type": "array", "uniqueItems": true }), "uniqueItems", json!([1, 1])),
        (json!({ "type": "string", "pattern": "^(?!x)" }), "pattern", json!("x")),
        (json!({ "oneOf": [{ "type": "integer" }, { "type": "number" }] }), "oneOf", json!(1)),
        (json!({ "$ref": "https://example.com/other.json" }), "$ref", json!(1)),
        (json!({ "type": "integer", "minimum": 5, "maximum": 4 }), "bounds", json!(1)),
        (json!({ "anyOf": [{ "$ref": "#/properties/a" }, { "$ref": "#/properties/a" }] }), "$ref", json!(1)),
    ];
    for (schema, cause, value) in cases {
        let schema = with_parameter(schema);
        assert!(
            Subject::both(&schema, true).into_iter().all(|refused| refused.err().unwrap().contains(cause)),
            "{schema}"
        );
        for subject in Subject::both(&schema, false).map(Result::unwrap) {
            assert!(subject.allows(&json!({ "a": value }), &mut Rng::new(6)), "{schema}");
        }
    }
}

#[test]
fn compiling_has_a_time_limit() {
    let conversation =
        calling(vec![tool("f", &with_parameter(json!({ "type": "string", "pattern": "a" })), true)]);
    assert!(compile(&conversation, Duration::ZERO).err().unwrap().contains("to compile"));
}
