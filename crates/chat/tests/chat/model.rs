//! A model without weights: a tokenizer and a Jinja template.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use minke_chat::{
    AnswerParser, Constrainer, Constraints, Conversation, Grammar, Grammars, Jinja, JinjaOptions, Message,
    Piece, Prompt, Template,
};
use minke_engine::LogitsProcessor;
use minke_formats::Checkpoint;
use minke_testing::templates::{FRAME_TOKENS, template};
use minke_testing::{fixture, read_json};
use minke_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

const MARKERS: [&str; 9] = [
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "<think>",
    "</think>",
];
/// Ordinary tokens that reach past the end of a marker.
pub const OVERSHOOTS: [&str; 2] = [">[{\"", ">oops"];
/// Above the ids of both tokenizers.
pub const VOCABULARY: usize = 800;

/// A vocabulary in which markers and tags are ordinary text, and one in which they are control tokens.
pub static TOKENIZERS: LazyLock<[Arc<Tokenizer>; 2]> = LazyLock::new(|| [&[][..], &MARKERS].map(tokenizer));
static CHECKPOINT: LazyLock<Checkpoint> = LazyLock::new(|| Checkpoint::open(&fixture("llama")).unwrap());

fn tokenizer(markers: &[&str]) -> Arc<Tokenizer> {
    let mut json = read_json(&fixture("trained/tokenizer.json"));
    let added = json["added_tokens"].as_array_mut().unwrap();
    added.retain(|token| !MARKERS.iter().any(|marker| token["content"] == *marker));
    let model = added[0].clone();
    for content in FRAME_TOKENS.iter().chain(&["<|user|>"]).chain(&OVERSHOOTS).chain(markers) {
        let mut token = model.clone();
        token["content"] = (*content).into();
        token["special"] = false.into();
        added.push(token);
    }
    Tokenizer::from_json("test", &json.to_string()).unwrap().into()
}

pub struct Model {
    pub tokenizer: Arc<Tokenizer>,
    pub template: Template,
}

/// An answer, put together from its pieces.
#[derive(Debug, Default, PartialEq)]
pub struct Parse {
    pub reasoning: String,
    pub text: String,
    /// Each finished call, as an object from the tool's name to the arguments.
    pub calls: Vec<Value>,
    pub broken: bool,
}

impl Parse {
    pub fn of(mut parser: AnswerParser, feed: impl FnOnce(&mut AnswerParser) -> Vec<Piece>) -> Self {
        let mut parse = Self::default();
        let mut name = String::new();
        let mut arguments = String::new();
        for piece in feed(&mut parser).into_iter().chain(parser.finish()) {
            match piece {
                Piece::Reasoning(text) => parse.reasoning += &text,
                Piece::Text(text) => parse.text += &text,
                Piece::Call(called) => name = called,
                Piece::Arguments(text) => arguments += &text,
                Piece::CallEnd => {
                    let object: Map<_, _> = serde_json::from_str(&std::mem::take(&mut arguments)).unwrap();
                    parse.calls.push(json!({ std::mem::take(&mut name): object }));
                }
            }
        }
        Self { broken: parser.is_broken(), ..parse }
    }
}

/// All that is needed to generate and read one answer.
pub struct Answering<'a> {
    pub model: &'a Model,
    pub parser: AnswerParser,
    pub grammar: Option<Arc<Grammar>>,
    pub budget: Option<usize>,
}

impl Model {
    pub fn new(source: &str, tokenizer: &Arc<Tokenizer>) -> Self {
        Self::with_defaults(source, &json!({}), tokenizer)
    }

    /// A model whose template has default keyword arguments.
    pub fn with_defaults(source: &str, kwargs: &Value, tokenizer: &Arc<Tokenizer>) -> Self {
        let now = "2031-02-03T04:05:06".parse().unwrap();
        let options = JinjaOptions {
            source: Some(source.to_owned()),
            clock: Some(Arc::new(move || now)),
            kwargs: kwargs.as_object().unwrap().clone(),
        };
        let jinja = Jinja::new(options, &CHECKPOINT, tokenizer).unwrap();
        Self { tokenizer: tokenizer.clone(), template: Template::Jinja(jinja.into()) }
    }

    /// One of the shared templates, with each of the tokenizers.
    pub fn both(name: &str, opening: &str) -> [Self; 2] {
        TOKENIZERS.each_ref().map(|tokenizer| Self::new(&template(name, opening), tokenizer))
    }

    pub fn render(&self, conversation: &Conversation) -> Result<Prompt, String> {
        self.template.render(conversation, &self.tokenizer).map_err(|error| error.to_string())
    }

    /// The spellings of the control tokens in a prompt.
    pub fn controls(&self, conversation: &Conversation) -> Vec<String> {
        let ids = self.render(conversation).unwrap().encode(&self.tokenizer).unwrap().ids;
        ids.into_iter()
            .filter(|&id| self.tokenizer.is_control(id))
            .map(|id| self.tokenizer.text(&[id]))
            .collect()
    }

    pub fn ids(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode_marked(text, &self.tokenizer.find_controls(text)).unwrap()
    }

    pub fn stop(&self) -> u32 {
        self.template.jinja().unwrap().end_of_turn().unwrap()
    }

    pub fn answering(&self, rules: Conversation) -> Answering<'_> {
        let conversation = Conversation { messages: vec![Message::User("?".into())], ..rules };
        let mut parser = AnswerParser::after(&self.render(&conversation).unwrap());
        parser.expect(&conversation);
        let format = self.template.call_format().unwrap();
        let grammars = Grammars::new(self.tokenizer.clone(), VOCABULARY, &[self.stop()], format);
        let constraints = Constraints::of(&conversation, &parser, Default::default());
        let grammar =
            constraints.map(|constraints| grammars.compile(&constraints, Duration::from_secs(120)).unwrap());
        if let Some(grammar) = &grammar {
            parser.learn_types(grammar);
        }
        Answering { model: self, parser, grammar, budget: None }
    }
}

impl Answering<'_> {
    pub fn parse(&self, ids: &[u32]) -> Parse {
        Parse::of(self.parser.clone(), |parser| {
            ids.iter().flat_map(|&id| parser.push(id, &self.model.tokenizer)).collect()
        })
    }

    pub fn parse_text(&self, text: &str) -> Parse {
        self.parse(&self.model.ids(text))
    }

    pub fn parse_chunks<'a>(&self, chunks: impl IntoIterator<Item = &'a [u8]>) -> Parse {
        Parse::of(self.parser.clone(), |parser| {
            chunks.into_iter().flat_map(|chunk| parser.push_bytes(chunk)).collect()
        })
    }

    /// A constrainer that has allowed and accepted `ids`, or `None` if it has masked one.
    pub fn after(&self, ids: &[u32]) -> Option<Constrainer> {
        let constrainer = Constrainer::new(&self.parser, self.model.tokenizer.clone(), self.budget);
        let mut constrainer = constrainer.with(self.grammar.clone(), true);
        for id in ids {
            allowed(&mut constrainer).contains(id).then(|| constrainer.accept(*id))?;
        }
        Some(constrainer)
    }

    /// Whether the answer may be this text, and end there.
    pub fn allows(&self, text: &str) -> bool {
        self.after(&[self.model.ids(text), vec![self.model.stop()]].concat()).is_some()
    }
}

/// The tokens that may come next.
pub fn allowed(constrainer: &mut Constrainer) -> Vec<u32> {
    let mut logits = vec![0.0; VOCABULARY];
    constrainer.mask(&mut logits).unwrap();
    (0..VOCABULARY as u32).filter(|&id| logits[id as usize] == 0.0).collect()
}
