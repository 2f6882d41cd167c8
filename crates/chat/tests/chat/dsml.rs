//! Parsing DSML tool calls from a model's text, wherever that text is cut into chunks.

use minke_chat::{AnswerParser, Conversation, Message, Piece, Template};
use minke_formats::{Checkpoint, Rng};
use minke_testing::fixture;
use minke_tokenizer::Tokenizer;
use serde_json::{Value, json};

use crate::schemas::tool;

#[derive(Debug, Default, PartialEq)]
struct Parse {
    reasoning: String,
    text: String,
    /// The tool calls that were finished.
    calls: Vec<Value>,
    /// The arguments so far of an unfinished call.
    open: String,
    broken: bool,
}

impl Parse {
    fn of(mut parser: AnswerParser, feed: impl FnOnce(&mut AnswerParser) -> Vec<Piece>) -> Self {
        let tools = ["f", "a>b"].map(|name| tool(name, &json!({}), false)).into();
        parser.expect(&Conversation { tools, ..Conversation::default() });
        parser.stop_at("STOP".to_owned());
        let mut parse = Self::default();
        let mut name = String::new();
        let pieces = feed(&mut parser);
        for piece in pieces.into_iter().chain(parser.finish()) {
            match piece {
                Piece::Reasoning(text) => parse.reasoning += &text,
                Piece::Text(text) => parse.text += &text,
                Piece::Call(called) => name = called,
                Piece::Arguments(text) => parse.open += &text,
                Piece::CallEnd => {
                    let arguments: serde_json::Map<_, _> =
                        serde_json::from_str(&std::mem::take(&mut parse.open)).unwrap();
                    parse.calls.push(json!({ &name: arguments }));
                }
            }
        }
        Self { broken: parser.is_broken() && parser.stopped_at().is_none(), ..parse }
    }

    fn in_chunks<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::of(AnswerParser::raw(), |parser| {
            chunks.into_iter().flat_map(|chunk| parser.push_bytes(chunk)).collect()
        })
    }

    fn whole(text: &str) -> Self {
        Self::in_chunks([marked(text).as_bytes()])
    }
}

/// `§` stands for DSML's token.
fn marked(text: &str) -> String {
    text.replace('§', "｜DSML｜")
}

fn call(parameters: &str) -> String {
    format!("<§invoke name=\"f\">\n{parameters}</§invoke>\n")
}

fn parameter(string: bool, value: &str) -> String {
    format!("<§parameter name=\"k\" string=\"{string}\">{value}</§parameter>\n")
}

fn block(calls: &str) -> String {
    format!("\n\n<§tool_calls>\n{calls}</§tool_calls>")
}

#[test]
fn calls_are_read_from_untidy_text() {
    let text = " \"a\"\\ <§b></§para\r\n🐋STOP";
    let json = r#"["</§parameter>\"\\", 1.50]"#;
    let cases = [
        (
            format!("a < b{}", block(&call(&parameter(true, text)))),
            "a < b",
            json!([{ "f": { "k": marked(text) } }]),
        ),
        (
            block(&call(&parameter(false, json))),
            "",
            json!([{ "f": { "k": [marked("</§parameter>\"\\"), 1.5] } }]),
        ),
        (
            block(&[call(""), call("\n").replace("\"f\"", "\"a>b\"")].concat()),
            "",
            json!([{ "f": {} }, { "a>b": {} }]),
        ),
        (
            format!("no wrapper\n{}", call(&parameter(true, "5"))),
            "no wrapper",
            json!([{ "f": { "k": "5" } }]),
        ),
        (format!("{}after", block(&format!("junk<{}junk", call("junk")))), "after", json!([{ "f": {} }])),
        (format!("§ <｜ STOP{}", block(&call(""))), "｜DSML｜ <｜ ", json!([])),
    ];
    for (output, text, calls) in cases {
        let parse = Parse::whole(&output);
        assert_eq!((parse.text.as_str(), json!(parse.calls), parse.broken), (text, calls, false), "{output}");
    }
}

#[test]
fn a_call_within_the_reasoning_is_a_call() {
    let tokenizer = Tokenizer::of(&Checkpoint::open(&fixture("trained")).unwrap()).unwrap();
    let conversation = Conversation { messages: vec![Message::User("?".into())], ..Conversation::default() };
    let parser = AnswerParser::after(&Template::DeepSeekV4.render(&conversation, &tokenizer).unwrap());
    for end in ["", "</think>"] {
        let ids = tokenizer
            .encode(&marked(&format!("Hm{}{end}", block(&call(&parameter(true, "</think>"))))))
            .unwrap();
        assert!(
            ids.iter().any(|&id| tokenizer.bytes(id).ends_with(b">\n")),
            "a tag's end merges with what follows"
        );
        let parse = Parse::of(parser.clone(), |parser| {
            ids.iter().flat_map(|&id| parser.push(id, &tokenizer)).collect()
        });
        let expected = Parse {
            reasoning: "Hm".to_owned(),
            calls: vec![json!({ "f": { "k": "</think>" } })],
            ..Parse::default()
        };
        assert_eq!(parse, expected);
    }
}

#[test]
fn broken_markup_is_neither_a_call_nor_text() {
    let outputs = [
        block(""),
        block(&call(&parameter(false, "{oops}"))),
        block(&call(&parameter(false, "1, \"other\": 2"))),
        block(&call(&parameter(false, ""))),
        block(&call("").replace("\"f\"", "\"unknown\"")),
        block(&call(&call(""))),
        block(&parameter(true, "stray")),
        block("<§invoke name=\"f\">\n"),
        block(&call("<§parameter name=\"k\" string=\"true\">never closed")),
        "</§invoke>".to_owned(),
        "\n\n<｜DS".to_owned(),
    ];
    for output in outputs {
        let parse = Parse::whole(&format!("So.{output}"));
        assert!(parse.broken && parse.calls.is_empty() && parse.text == "So.", "{output}: {parse:?}");
    }
}

/// The outputs are well-formed ones with random damage. [`Parse::of`] also checks that each finished call is a JSON
/// object.
#[test]
fn every_cut_of_any_output_gives_the_same_parse() {
    let mut rng = Rng::new(0);
    let mut outcomes = std::collections::HashSet::new();
    let scraps = [
        "<",
        "</",
        "§",
        "<§",
        "</§parameter>",
        ">",
        "\"",
        "\\",
        "\n",
        "\n\n",
        "é🐋",
        "ST",
        "STOP",
        "[1]",
        "</§invoke>",
    ];
    for _ in 0..300 {
        let values = [parameter(true, "a\n<b>"), parameter(false, r#"{"s": "\"é"}"#), String::new()];
        let calls: String = (0..1 + rng.below(2)).map(|_| call(&values[rng.below(3)])).collect();
        let mut output = format!("Sé.{}", block(&calls));
        crate::damage::damage(&mut output, 3, &scraps, &mut rng);
        let expected = Parse::whole(&output);
        let output = marked(&output);
        assert_eq!(Parse::in_chunks(output.as_bytes().chunks(1)), expected, "{output}");
        for at in 0..output.len() {
            assert_eq!(
                Parse::in_chunks(<[_; 2]>::from(output.as_bytes().split_at(at))),
                expected,
                "{output} at {at}"
            );
        }
        assert!(!expected.text.contains("<｜DSML｜") && !expected.text.contains("</｜DSML｜"), "{output}");
        outcomes.insert((expected.calls.len(), expected.broken));
    }
    assert!(outcomes.len() >= 5, "{outcomes:?}");
}
