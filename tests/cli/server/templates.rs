//! Models with a Jinja template: where it comes from, its variables, and tools and reasoning in each API. The weights are random.

use std::fs;
use std::path::Path;

use minke::{Finish, Message, Model, Options, PromptOptions, Reasoning, Tool, ToolChoice};
use minke_testing::http::{CHAT, MESSAGES, RESPONSES, Server, asking, with};
use minke_testing::templates::{template, with_known_calls};
use minke_testing::{copy_fixture, fixture, read_json, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::json::{assert_valid, object};
use crate::common::{minke, serve};

fn model_with(source: &str) -> TempDir {
    let folder = scratch();
    copy_fixture("llama", folder.path());
    fs::write(folder.path().join("chat_template.jinja"), source).unwrap();
    let config = folder.path().join("config.json");
    fs::write(&config, with(read_json(&config), json!({ "max_position_embeddings": 2048 })).to_string())
        .unwrap();
    folder
}

fn schema() -> Value {
    object(
        json!({ "city": { "enum": ["Oslo", "Lima"] }, "days": { "type": "integer", "minimum": 1, "maximum": 9 } }),
        &["city"],
    )
}

/// A request that must call the one tool once.
fn calling(route: &str) -> Value {
    let tools = match route {
        CHAT => json!([{ "type": "function", "function": { "name": "f", "parameters": schema() } }]),
        RESPONSES => json!([{ "type": "function", "name": "f", "parameters": schema() }]),
        _ => json!([{ "name": "f", "input_schema": schema() }]),
    };
    let fields = json!({ "tools": tools, "tool_choice": "required", "parallel_tool_calls": false, "max_tokens": 600, "seed": 1 });
    asking(route, "Go", fields)
}

/// All the text that a stream's events have at a JSON pointer.
fn streamed(server: &Server, route: &str, request: &Value, kind: Option<&str>, pointer: &str) -> Vec<String> {
    let events = server.stream(route, request).filter(|event| kind.is_none_or(|kind| event["type"] == kind));
    events.filter_map(|event| event.pointer(pointer)?.as_str().map(str::to_owned)).collect()
}

#[test]
fn every_format_makes_calls_in_every_api() {
    let routes = [
        (
            CHAT,
            "/choices/0/message/tool_calls/0/function/arguments",
            None,
            "/choices/0/delta/tool_calls/0/function/arguments",
        ),
        (RESPONSES, "/output/0/arguments", Some("response.function_call_arguments.delta"), "/delta"),
        (MESSAGES, "/content/0/input", None, "/delta/partial_json"),
    ];
    for name in with_known_calls() {
        let model = model_with(&template(name, ""));
        let server = serve(model.path(), "");
        assert_eq!(server.get("/props").json()["tools"], true);
        for (route, whole, kind, delta) in routes {
            let reply = server.ask(route, &calling(route));
            assert_eq!(reply["stop_detail"], "tool_calls", "{name}: {reply}");
            let arguments = reply.pointer(whole).unwrap();
            let arguments = if route == MESSAGES { arguments.to_string().into() } else { arguments.clone() };
            let deltas = streamed(&server, route, &calling(route), kind, delta);
            assert_eq!(
                assert_valid(&schema(), &deltas.concat().into()),
                assert_valid(&schema(), &arguments),
                "{name}"
            );
        }
    }
}

#[test]
fn the_library_calls_tools_and_sets_variables() {
    let model = model_with(&template("coder", "{{ extra }}"));
    let mut options = Options::default();
    options.backend = minke::Backend::Cpu;
    let mut session = Model::open(model.path()).unwrap().load(&options).unwrap();
    let mut rules = PromptOptions::new(Reasoning::Off);
    rules.tools = vec![Tool::new("f", "", schema())];
    rules.tool_choice = ToolChoice::Named("f".to_owned());
    let mut messages = vec![Message::user("Go")];
    let prompt = session.prompt_with(&messages, &rules).unwrap();
    let plain_len = prompt.tokens().len();
    let reply = session.answer(prompt, session.generation()).unwrap().reply().unwrap();
    assert_eq!(reply.finish, Some(Finish::ToolCalls), "{reply:?}");
    assert_valid(&schema(), &reply.calls[0].arguments.as_str().into());

    rules.chat_template_kwargs.insert("extra".to_owned(), "x".into());
    assert_eq!(session.prompt_with(&messages, &rules).unwrap().tokens().len(), plain_len + 1);
    messages.extend([reply.message(), Message::tool_result("snow")]);
    let tokens = session.prompt_with(&messages, &rules).unwrap().tokens().to_vec();
    assert!(minke_testing::text::tokenizer(model.path()).text(&tokens).contains("<function=f>\n<parameter="));
}

#[test]
fn reasoning_that_the_model_opens_reaches_every_api() {
    let folder = scratch();
    let file = folder.path().join("template");
    fs::write(&file, template("hermes", "")).unwrap();
    let server = Server::start(
        minke("serve --port 0 --backend cpu --chat-template").arg(file).model(&fixture("trained")),
    );
    let open = server.ids("<think>").pop();
    let fields =
        json!({ "logit_bias": [[open, 100]], "reasoning_budget": 2, "thinking": true, "regex": "Yes" });
    let routes = [
        (
            CHAT,
            ["/choices/0/message/reasoning_content", "/choices/0/message/content"],
            None,
            "/choices/0/delta/reasoning_content",
        ),
        (
            RESPONSES,
            ["/output/0/content/0/text", "/output/1/content/0/text"],
            Some("response.reasoning_text.delta"),
            "/delta",
        ),
        (MESSAGES, ["/content/0/thinking", "/content/1/text"], None, "/delta/thinking"),
    ];
    for (route, parts, kind, delta) in routes {
        let request = asking(route, "Go", fields.clone());
        let reply = server.ask(route, &request);
        assert_eq!(
            parts.map(|part| reply.pointer(part)?.as_str()),
            [Some("<think><think>"), Some("Yes")],
            "{reply}"
        );
        assert_eq!(streamed(&server, route, &request, kind, delta).concat(), "<think><think>");
    }
}

#[test]
fn a_template_that_reads_thinking_reasons_when_it_is_asked_to() {
    let model = model_with("{{ '<think>' if thinking }}{{ messages[0].content }}");
    let server = serve(model.path(), "");
    let prompt = |fields| server.prompt(&asking(CHAT, "Hi", fields));
    assert_eq!(prompt(json!({})), "Hi");
    assert_eq!(prompt(json!({ "reasoning_effort": "low" })), "<think>Hi");
    assert_eq!(prompt(json!({ "chat_template_kwargs": { "thinking": { "type": "disabled" } } })), "Hi");
    let prompt = |options: &str| minke(&format!("tokenize Hi --chat --text {options}"));
    assert!(prompt("--reasoning on").model(model.path()).stdout().contains("<think>"));
    let v4 = |options| prompt(options).model(&minke_testing::fixture("trained")).stdout();
    assert_eq!(v4(r#"--chat-template-kwargs {"thinking":false}"#), v4("--reasoning off"));
}

#[test]
fn variables_come_from_the_request_and_then_the_command_line() {
    let source =
        "{{ a }} {{ b }} {{ enable_thinking }} {{ strftime_now('%d %b %Y') }} {{ messages[0].content }}";
    let model = model_with(source);
    let options =
        r#"--chat-template-date 2031-02-03 --chat-template-kwargs {"a":1,"b":2,"enable_thinking":false}"#;
    let server = serve(model.path(), options);
    let request = |kwargs| asking(CHAT, "Hi", json!({ "chat_template_kwargs": kwargs }));
    assert_eq!(server.prompt(&request(json!({}))), "1 2 False 03 Feb 2031 Hi");
    assert_eq!(
        server.prompt(&request(json!({ "b": [3], "enable_thinking": true, "unused": 1 }))),
        "1 [3] True 03 Feb 2031 Hi"
    );
    assert_eq!(
        server.prompt(&with(request(json!({})), json!({ "reasoning_effort": "high" }))),
        "1 2 True 03 Feb 2031 Hi"
    );
    assert!(!server.log_until("chat_template_kwargs.unused is unknown").contains("kwargs.b"));
    server.refuses(CHAT, &request(json!({ "messages": [] })), "`messages`");

    let today = minke("tokenize Hi --chat --text").model(model.path()).stdout();
    assert!(today.split(' ').rev().nth(1).unwrap().parse::<u32>().unwrap() >= 2025, "{today}");
    minke(r#"tokenize Hi --chat --chat-template-kwargs {"a":1}"#)
        .model(&fixture("v4"))
        .fails("a Jinja template", "leave them out");
}

#[test]
fn tools_take_the_template_that_is_named_for_them() {
    let check = |model: &Path| {
        let server = serve(model, "");
        assert_eq!(server.prompt(&asking(CHAT, "Hi", json!({}))), "plain Hi");
        assert!(server.prompt(&calling(CHAT)).starts_with("<|start_of_role|>tools"));
    };
    let plain = "plain {{ messages[0].content }}";
    let model = model_with(plain);
    let additional = model.path().join("additional_chat_templates");
    fs::create_dir(&additional).unwrap();
    fs::write(additional.join("tool_use.jinja"), template("hermes", "")).unwrap();
    check(model.path());

    fs::remove_dir_all(additional).unwrap();
    fs::remove_file(model.path().join("chat_template.jinja")).unwrap();
    let file = model.path().join("tokenizer_config.json");
    let named = json!([{ "name": "tool_use", "template": template("hermes", "") }, { "name": "default", "template": plain }]);
    fs::write(&file, with(read_json(&file), json!({ "chat_template": named })).to_string()).unwrap();
    check(model.path());

    let folder = scratch();
    let gguf = folder.path().join("model.gguf");
    minke("convert --out").arg(&gguf).model(model.path()).stdout();
    check(&gguf);
}
