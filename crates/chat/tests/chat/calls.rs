//! The tool calls and the reasoning of models with a Jinja template: their parsers, and their grammars.

use std::collections::HashSet;

use minke_chat::{Calling, Conversation, Format, Piece, Reasoning};
use minke_engine::LogitsProcessor;
use minke_formats::Rng;
use minke_testing::templates::with_known_calls;
use serde_json::{Value, json};

use crate::model::{Answering, Model, OVERSHOOTS, Parse, allowed};
use crate::schemas::tool;

/// A template's name, and a call of `f` with the arguments `§` as its model writes it.
const CALLS: [(&str, &str); 12] = [
    ("hermes", "<tool_call>\n{\"name\": \"f\", \"arguments\": §}\n</tool_call>"),
    ("hermes", "<tool_call>{\"arguments\":§,\"name\":\"f\"}</tool_call>\n"),
    ("coder", "<tool_call>\n<function=f>\n§</function>\n</tool_call>"),
    ("coder", "<function=f>\n§</function>\n</tool_call>"),
    ("llama3", "{\"name\": \"f\", \"parameters\": §}"),
    ("llama3", "<|python_tag|>{\"type\": \"function\", \"name\": \"f\", \"parameters\": §}"),
    ("mistral-list", "[TOOL_CALLS] [{\"name\": \"f\", \"arguments\": §, \"id\": \"a1b2c3d4e\"}]"),
    ("mistral", "[TOOL_CALLS]f[ARGS]§"),
    ("mistral", "[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]§"),
    ("granite", "<tool_call>[{\"arguments\": §, \"name\": \"f\"}]"),
    ("granite", "<|tool_call|>[{\"name\": \"f\", \"arguments\": §}]"),
    ("granite", "<tool_call>[\n    {\n        \"name\": \"f\",\n        \"arguments\": §\n    }\n]"),
];

fn written(name: &str, call: &str, arguments: &Value) -> String {
    let parameter = |(key, value): (&String, &Value)| {
        format!(
            "<parameter={key}>\n{}\n</parameter>\n",
            value.as_str().map_or(value.to_string(), str::to_owned)
        )
    };
    let parameters = String::from_iter(arguments.as_object().unwrap().iter().map(parameter));
    call.replace('§', &if name == "coder" { parameters } else { arguments.to_string() })
}

fn first_call(name: &str, arguments: &Value) -> String {
    written(name, CALLS.into_iter().find(|&(known, _)| known == name).unwrap().1, arguments)
}

fn schema() -> Value {
    let properties = json!({
        "s": { "type": "string", "maxLength": 60 },
        "n": { "type": "integer", "minimum": 1, "maximum": 9 },
        "list": { "type": "array", "items": { "enum": ["}", "</parameter>", true] }, "maxItems": 2 },
        "either": { "anyOf": [{ "type": "string", "maxLength": 3 }, { "type": "null" }, { "type": "integer", "minimum": 0, "maximum": 5 }] },
    });
    json!({ "type": "object", "properties": properties, "required": ["n"], "additionalProperties": false })
}

fn other_schema() -> Value {
    json!({ "type": "object", "properties": { "flag": { "type": "boolean" } }, "additionalProperties": false })
}

fn with_tools(calling: Calling) -> Conversation {
    Conversation {
        tools: vec![tool("f", &schema(), true), tool("f2", &other_schema(), true)],
        calling,
        ..Conversation::default()
    }
}

fn required() -> Calling {
    Calling { required: true, ..Calling::default() }
}

fn calling(arguments: &[&Value]) -> Parse {
    Parse { calls: arguments.iter().map(|arguments| json!({ "f": arguments })).collect(), ..Parse::default() }
}

#[test]
fn each_format_is_allowed_and_read() {
    for (name, call) in CALLS {
        // The control tokens of other formats are banned.
        for (model, markers) in Model::both(name, "").into_iter().zip(["</tool_call>[ARGS]", ""]) {
            let text = format!("5 \"é\"\\ {markers}}}\n</think>\n");
            let arguments = json!({ "s": text, "list": ["}", "</parameter>"], "n": 5 });
            let output = written(name, call, &arguments);
            for calling in [Calling::default(), required()] {
                let answering = model.answering(with_tools(calling));
                assert!(answering.allows(&output), "{output}");
                assert_eq!(answering.parse_text(&output), self::calling(&[&arguments]), "{output}");
                assert!(!answering.allows(&written(name, call, &json!({ "n": 10 }))), "{output}");
                assert!(!answering.allows(&written(name, call, &json!({ "flag": true }))), "{output}");
            }
            let answering = model.answering(with_tools(Calling::default()));
            if !output.starts_with('{') {
                let output = format!("a < b.\n\n{output}");
                assert!(answering.allows(&output), "{output}");
                assert_eq!(
                    answering.parse_text(&output),
                    Parse { text: "a < b.".into(), ..calling(&[&arguments]) }
                );
            }
        }
    }
}

#[test]
fn tool_choice_and_parallel_calls_are_enforced() {
    let arguments = json!({ "n": 1 });
    for name in with_known_calls() {
        let [plain, marked] = Model::both(name, "");
        let model = if name == "granite" { plain } else { marked };
        let one = first_call(name, &arguments);
        let two = match name {
            "granite" | "mistral-list" => {
                format!("{}, {}", &one[..one.len() - 1], &one[one.find('{').unwrap()..])
            }
            _ => one.repeat(2),
        };
        let allows = |calling: Calling| {
            let answering = model.answering(with_tools(calling));
            ["Hi", &one, &two].map(|output| answering.allows(output))
        };
        let is_parallel = name != "llama3";
        assert_eq!(allows(Calling::default()), [true, true, is_parallel], "{name}");
        assert_eq!(allows(Calling { single: true, ..required() }), [false, true, false], "{name}");
        assert_eq!(allows(Calling { only: Some(vec!["f2".into()]), ..required() }), [false; 3], "{name}");
        if is_parallel {
            assert_eq!(
                model.answering(with_tools(required())).parse_text(&two),
                calling(&[&arguments; 2]),
                "{name}"
            );
        }

        let none = Calling { only: Some(Vec::new()), ..Calling::default() };
        let is_described = model.render(&with_tools(none.clone())).unwrap().text().contains("f2");
        assert_eq!(is_described, !["llama3", "granite"].contains(&name));
        assert_eq!(allows(none), [true, false, false], "{name}");
    }
}

#[test]
fn arguments_are_streamed_as_they_come() {
    for name in with_known_calls().filter(|&name| name != "granite") {
        let [model, _] = Model::both(name, "");
        let output = first_call(name, &json!({ "s": "so far, and later" }));
        let mut parser = model.answering(with_tools(Calling::default())).parser;
        let pieces = parser.push_bytes(output.split(", and later").next().unwrap().as_bytes());
        let [Piece::Call(called), Piece::Arguments(so_far)] = &pieces[..] else { panic!("{pieces:?}") };
        assert_eq!((called.as_str(), so_far.replace(": ", ":").as_str()), ("f", "{\"s\":\"so far"));
    }
}

#[test]
fn llama_3_calls_only_its_tools() {
    let [model, _] = Model::both("llama3", "");
    let answering = model.answering(with_tools(Calling::default()));
    for text in [
        r#"{"name": "Bob", "parameters": {}}"#,
        r#"{"name": "f", "age": 3}"#,
        r#"{"name": "f""#,
        r#"As {"name": "f", "parameters": 1}"#,
    ] {
        assert!(answering.allows(text), "{text}");
        assert_eq!(answering.parse_text(text), Parse { text: text.into(), ..Parse::default() });
    }
    assert!(!answering.allows(r#" {  "name":  "f", "parameters": {"n": 0}}"#));

    // A response format admits these as text, but the parser reads them as calls.
    let answering =
        model.answering(Conversation { format: Format::Object, ..with_tools(Calling::default()) });
    let allows = |arguments| answering.allows(&format!(r#"{{"name": "f", "parameters": {arguments}}}"#));
    assert_eq!([r#"["a"]"#, r#"{"n": 0}"#, r#"{"n": 1}"#].map(allows), [false, false, true]);
    assert!(answering.allows(r#"{"name": "Bob", "parameters": ["a"]}"#));
}

#[test]
fn a_bare_value_has_the_type_that_its_schema_gives() {
    let [model, _] = Model::both("coder", "");
    let properties = json!({
        "text": { "$ref": "#/$defs/Text" }, "flag": { "type": "boolean" }, "maybe": { "type": ["string", "null"] }, "any": {},
        "either": { "anyOf": [{ "type": "string" }, { "type": "object", "properties": { "a": { "type": "string" } } }] },
    });
    let schema = json!({ "properties": properties, "$defs": { "Text": { "type": "string" } } });
    let answering =
        model.answering(Conversation { tools: vec![tool("f", &schema, true)], ..Conversation::default() });
    let cases = [
        ("text", "5", json!("5")),
        ("text", "", json!("")),
        ("text", "\n true\n", json!("\n true\n")),
        ("flag", "True", json!(true)),
        ("maybe", "None", json!(null)),
        ("maybe", "5", json!("5")),
        ("maybe", "nullify", json!("nullify")),
        ("any", "[1, 2]", json!([1, 2])),
        ("either", r#"{"a": "</parameter>"}"#, json!({ "a": "</parameter>" })),
        ("any", r#"{"a": ""#, json!(r#"{"a": ""#)),
        ("any", "[INFO]", json!("[INFO]")),
        ("any", "\"quoted\"", json!("\"quoted\"")),
    ];
    for (key, spelled, value) in cases {
        let output = first_call("coder", &json!({ key: spelled }));
        assert!(answering.allows(&output), "{output}");
        assert_eq!(answering.parse_text(&output), calling(&[&json!({ key: value })]), "{output}");
    }
    // The grammar reads a value without a schema as a string, which the end tag ends.
    assert!(!answering.allows(&first_call("coder", &json!({ "any": { "a": "</parameter>" } }))));
}

#[test]
fn a_token_cannot_carry_a_call_past_its_grammar() {
    let [model, _] = Model::both("granite", "");
    let answering = model.answering(with_tools(Calling::default()));
    let [fitting, other] = OVERSHOOTS.map(|token| model.ids(token)[0]);
    let next = |text| allowed(&mut answering.after(&model.ids(text)).unwrap());
    assert!(next("<tool_call").contains(&fitting) && !next("<tool_call").contains(&other));
    assert!(next("<tool").contains(&other));
}

#[test]
fn broken_markup_is_neither_a_call_nor_text() {
    let cases = [
        ("hermes", "<tool_call>"),
        ("hermes", "<tool_call>f()</tool_call>"),
        ("hermes", r#"<tool_call>{"name": "unknown", "arguments": {}}"#),
        ("hermes", r#"<tool_call>{"name": "f"}</tool_call>"#),
        ("hermes", r#"<tool_call>{"name": "f", "arguments": "{}"}"#),
        ("hermes", r#"<tool_call>{"name": "f", "arguments": {oops}}"#),
        ("hermes", r#"<tool_call>{"name": "f", "name": "f2", "arguments": {}}"#),
        ("granite", r#"<tool_call>[{"arguments": {}}]"#),
        ("granite", r#"<tool_call>[{"arguments": {"s": "cut"#),
        ("mistral-list", "[TOOL_CALLS][]"),
        ("mistral", "[TOOL_CALLS]f[ARGS][1]"),
        ("mistral", "[TOOL_CALLS]f"),
        ("llama3", "<|python_tag|>print(1)"),
        ("coder", "<function=unknown>\n</function>"),
        ("coder", "<function=f>\n<parameter=n>\nmany\n</parameter>\n</function>"),
        ("coder", "<function=f>\n<parameter=s>\nnever closed\n</function>\n</tool_call>"),
    ];
    for (name, output) in cases {
        let [model, _] = Model::both(name, "");
        let parse = model.answering(with_tools(Calling::default())).parse_text(&format!("So. {output}"));
        assert_eq!(parse, Parse { text: "So.".into(), broken: true, ..Parse::default() }, "{output}");
    }
}

/// The outputs are well-formed ones with random damage. [`Parse::of`] also checks that each finished call is a JSON object.
#[test]
fn every_cut_of_any_output_gives_the_same_parse() {
    let scraps = [
        "<",
        "</",
        "<tool_call>",
        "</think>",
        "</parameter>",
        "[",
        "]",
        "{",
        "}",
        "\"",
        "\\",
        "\n",
        " ",
        "é🐋",
    ];
    let arguments = json!({ "s": "é\n<", "list": ["}"], "n": 1 });
    let mut rng = Rng::new(0);
    for (name, call) in CALLS {
        let [model, _] = Model::both(name, "");
        let answering = model.answering(with_tools(Calling::default()));
        let mut outcomes = HashSet::new();
        for _ in 0..24 {
            let lead = ["", "Sé.\n", "<think>\nH m\n</think>\n\n"][rng.below(3)];
            let mut output = format!("{lead}{}", written(name, call, &arguments));
            crate::damage::damage(&mut output, 2, &scraps, &mut rng);
            let bytes = output.as_bytes();
            let expected = answering.parse_chunks([bytes]);
            assert_eq!(answering.parse_chunks(bytes.chunks(1)), expected, "{output}");
            for at in 0..bytes.len() {
                assert_eq!(
                    answering.parse_chunks(<[_; 2]>::from(bytes.split_at(at))),
                    expected,
                    "{output} at {at}"
                );
            }
            outcomes.insert((expected.calls.len(), expected.broken));
        }
        assert!(outcomes.contains(&(1, false)) && outcomes.contains(&(0, true)), "{call}: {outcomes:?}");
    }
}

/// A random walk through the grammar, which prefers tokens that close something. `None` if it goes on too long.
fn walk(answering: &Answering, rng: &mut Rng) -> Option<Vec<u32>> {
    let tokenizer = &answering.model.tokenizer;
    let mut constrainer = answering.after(&[]).unwrap();
    let mut ids = Vec::new();
    while ids.len() < 1000 {
        let allowed = allowed(&mut constrainer);
        if allowed.contains(&answering.model.stop()) && (allowed.len() == 1 || rng.below(3) > 0) {
            return Some(ids);
        }
        let closes = |id: &u32| tokenizer.text(&[*id]).contains(['"', ',', ']', '}', '<', '/', '>']);
        let allowed = Vec::from_iter(allowed.into_iter().filter(|&id| id != answering.model.stop()));
        let closing = Vec::from_iter(allowed.iter().copied().filter(closes));
        let options = if closing.is_empty() || rng.below(3) == 0 { allowed } else { closing };
        constrainer.accept(*ids.push_mut(options[rng.below(options.len())]));
    }
    None
}

#[test]
fn random_walks_make_valid_calls() {
    let mut rng = Rng::new(1);
    let validators = [schema(), other_schema()].map(|schema| jsonschema::validator_for(&schema).unwrap());
    for name in with_known_calls() {
        let mut keys = HashSet::new();
        for model in Model::both(name, "") {
            let answering =
                model.answering(Conversation { reasoning: Reasoning::Off, ..with_tools(required()) });
            for ids in (0..12).filter_map(|_| walk(&answering, &mut rng)) {
                let parse = answering.parse(&ids);
                let output = model.tokenizer.text(&ids);
                assert!(
                    !parse.broken && !parse.calls.is_empty() && parse.text.is_empty(),
                    "{output}: {parse:?}"
                );
                for (tool, arguments) in parse.calls.iter().flat_map(|call| call.as_object().unwrap()) {
                    assert!(validators[usize::from(tool == "f2")].is_valid(arguments), "{output}: {parse:?}");
                    keys.extend(arguments.as_object().unwrap().keys().cloned());
                }
            }
        }
        assert!(keys.len() >= 4, "{name}: {keys:?}");
    }
}

#[test]
fn reasoning_is_split_whoever_opens_it() {
    let split = || Parse {
        reasoning: "a <tool_call> b\n\nc".into(),
        text: "d </think>\n".into(),
        ..Parse::default()
    };
    let rest = "a <tool_call> b\n\nc\n</think>\n\nd </think>\n";
    for (opening, output) in [("<think>\n", rest.to_owned()), ("", format!("\n<think>\n{rest}"))] {
        for model in Model::both("hermes", opening) {
            let answering = model.answering(with_tools(Calling::default()));
            assert!(answering.allows(&output));
            assert_eq!(answering.parse_text(&output), split());
        }
    }
    for model in Model::both("hermes", "") {
        let answering = model.answering(with_tools(Calling::default()));
        for text in ["<thin", "<thing>", " No <think>"] {
            assert_eq!(answering.parse_text(text), Parse { text: text.into(), ..Parse::default() });
        }
    }
}

#[test]
fn a_call_in_the_reasoning_is_only_reasoning() {
    let arguments = json!({ "n": 1 });
    for name in with_known_calls() {
        let [_, model] = Model::both(name, "");
        let answering = model.answering(with_tools(Calling::default()));
        let call = first_call(name, &arguments);
        let reasoning = format!("I could write\n{call}\n{call}\nbut no.");
        let thought = || Parse { reasoning: reasoning.clone(), ..Parse::default() };
        let unclosed = format!("<think>{reasoning}");
        assert!(!answering.allows(&unclosed), "{name}");
        assert_eq!(answering.parse_text(&unclosed), thought());

        let [said, called] = ["Hello", &call].map(|answer| format!("{unclosed}</think>{answer}"));
        assert!(answering.allows(&said) && answering.allows(&called), "{name}");
        assert_eq!(answering.parse_text(&said), Parse { text: "Hello".into(), ..thought() });
        assert_eq!(
            answering.parse_text(&called),
            Parse { calls: vec![json!({ "f": arguments })], ..thought() }
        );
    }
}

#[test]
fn formats_and_required_calls_hold_after_the_reasoning() {
    let call = first_call("hermes", &json!({ "n": 1 }));
    let json = r#"{"a": "<tool_call>"}"#;
    let format = Conversation { format: Format::Object, ..with_tools(Calling::default()) };
    let [plain, marked] = Model::both("hermes", "<think>\n");
    let [_, undecided] = Model::both("hermes", "");
    for (model, open) in [(&plain, ""), (&marked, ""), (&undecided, "<think>")] {
        let after = |answer: &str| format!("{open}Free text\n</think>\n\n{answer}");
        let answering = model.answering(format.clone());
        assert_eq!(
            [json, &call, "Hi", ""].map(|answer| answering.allows(&after(answer))),
            [true, true, false, false]
        );
        assert_eq!(answering.parse_text(&after(json)).text, json);
        let answering = model.answering(with_tools(required()));
        assert_eq!([json, &call].map(|answer| answering.allows(&after(answer))), [false, true]);
    }
    assert!(undecided.answering(format.clone()).allows(json));
    let off = Conversation { reasoning: Reasoning::Off, ..format.clone() };
    assert!(!undecided.answering(off).allows(&format!("<think>Hm</think>{json}")));

    // One token ends the tag and goes on, before the grammar has started.
    assert_eq!(plain.answering(format).parse_text("Hm</think>oops{}").text, "{}");
}

#[test]
fn a_spent_budget_closes_the_reasoning() {
    for model in Model::both("hermes", "<think>") {
        let answering = Answering { budget: Some(2), ..model.answering(Conversation::default()) };
        let mut ids = [model.ids("a"), model.ids("b")].concat();
        while let [forced] = allowed(&mut answering.after(&ids).unwrap())[..] {
            ids.push(forced);
        }
        assert_eq!(model.tokenizer.text(&ids), "ab</think>");
    }
}
