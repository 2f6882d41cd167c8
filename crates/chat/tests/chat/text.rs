//! Splitting an answer's tokens into reasoning and text.

use minke_chat::{AnswerParser, Conversation, Message, Piece, Reasoning, Template};
use minke_testing::fixture;
use minke_testing::text::tokenizer;

#[test]
fn reasoning_ends_at_its_closing_token() {
    let tokenizer = tokenizer(&fixture("v4"));
    let pieces = |reasoning| {
        let conversation =
            Conversation { messages: vec![Message::User("?".into())], reasoning, ..Default::default() };
        let mut parser =
            AnswerParser::after(&Template::DeepSeekV4.render(&conversation, &tokenizer).unwrap());
        tokenizer
            .encode("é</think>🐋")
            .unwrap()
            .into_iter()
            .flat_map(|id| parser.push(id, &tokenizer))
            .collect::<Vec<_>>()
    };
    let text = |text: &str| Piece::Text(text.to_owned());
    assert_eq!(pieces(Reasoning::Low), [Piece::Reasoning("é".to_owned()), text("🐋")]);
    assert_eq!(pieces(Reasoning::Off), [text("é"), text("</think>"), text("🐋")]);
}
