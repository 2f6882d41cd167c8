//! A setting is honoured, harmless or refused, as front ends really send them.

use minke_testing::fixture;
use minke_testing::http::{CHAT, COMPLETIONS, MESSAGES, RESPONSES, Server, asking, dialogue, with};
use serde_json::{Value, json};

use crate::common::{minke, serve, serve_trained};

const ROUTES: [&str; 4] = [CHAT, COMPLETIONS, MESSAGES, RESPONSES];

fn text(server: &Server, fields: Value) -> String {
    server.ask(COMPLETIONS, &asking(COMPLETIONS, "Hello", fields))["choices"][0]["text"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn random_v4() -> Server {
    serve(&fixture("v4"), "--seed 1 -n 40 --ignore-eos")
}

/// The names and values are those of SillyTavern 1.19 after "Neutralize Samplers", of Open WebUI 0.12 and of Kobold Lite.
#[test]
fn neutral_sampler_settings_change_nothing() {
    let mut common = json!({
        "dry_sequence_breakers": r#"["\n", ":", "Seraphina"]"#, "custom_token_bans": "", "banned_strings": [], "negative_prompt": "",
        "dry_base": 1.75, "dry_allowed_length": 2, "mirostat_tau": 5, "mirostat_eta": 0.1, "xtc_threshold": 0.1,
        "adaptive_target": -0.01, "adaptive_decay": 0.9, "add_bos_token": true, "skip_special_tokens": true,
        "truncation_length": 8192, "num_ctx": 8192, "stop": [], "stopping_strings": [], "api_type": "ooba",
    });
    let ones = "temperature top_p typical_p typical tfs smoothing_curve rep_pen repeat_penalty repetition_penalty rep_pen_slope guidance_scale";
    let zeros = "top_k min_p top_a frequency_penalty presence_penalty skew min_tokens smoothing_factor dry_multiplier dry_penalty_last_n \
        max_tokens_second mirostat mirostat_mode xtc_probability nsigma top_n_sigma min_keep rep_pen_range repetition_penalty_range repeat_last_n";
    for (names, value) in [(ones, 1), (zeros, 0)] {
        for name in names.split_whitespace() {
            common[name] = value.into();
        }
    }
    let by_backend = [
        json!({ "min_length": 0, "num_beams": 1, "length_penalty": 1, "early_stopping": false, "epsilon_cutoff": 0, "eta_cutoff": 0,
            "encoder_repetition_penalty": 1, "no_repeat_ngram_size": 0, "penalty_alpha": 0, "do_sample": true, "temperature_last": true,
            "sampler_priority": ["repetition_penalty", "dry", "temperature", "top_k", "top_p", "min_p", "xtc"] }),
        json!({ "n": 1, "logit_bias": [], "grammar": "", "json_schema": {}, "cache_prompt": true, "dynatemp_range": 0,
            "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "xtc", "top_p", "min_p", "temperature"] }),
        json!({ "sampler_order": [6, 0, 1, 3, 4, 2, 5], "trim_stop": true, "rep_pen_slope": 0.7, "max_context_length": 4096, "logit_bias": {} }),
        json!({ "custom_token_bans": [], "top_k": -1, "include_stop_str_in_output": false, "spaces_between_special_tokens": true, "dry_base": 0 }),
        json!({ "logit_bias": "", "tfs_z": 1, "use_mmap": true, "keep_alive": "5m", "num_keep": 24, "num_batch": 512, "num_gpu": 0, "stop_token_ids": [1] }),
    ];
    let server = random_v4();
    let expected = text(&server, json!({}));
    for fields in by_backend.map(|fields| with(common.clone(), fields)) {
        assert_eq!(text(&server, fields.clone()), expected, "{fields}");
        for route in ROUTES {
            server.ask(route, &asking(route, "Hi", with(fields.clone(), json!({ "max_tokens": 1 }))));
        }
    }
    text(&server, json!({ "novelty": 1 }));
    assert_eq!(server.log_until("novelty").matches("is unknown").count(), 1);
}

#[test]
fn each_spelling_of_a_missing_sampler_is_refused() {
    let server = serve_trained("-n 1");
    let fields = json!({
        "mirostat_mode": 1, "typical": 0.9, "typ_p": 0.9, "tfs": 0.9, "nsigma": 1, "smoothing_factor": 0.2, "dynamic_temperature": true,
        "grammar_string": "root ::= x", "custom_token_bans": "1,2", "banned_strings": ["x"], "no_repeat_ngram_size": 3, "min_length": 5,
        "guidance_scale": 1.5, "adaptive_target": 0.5, "allowed_token_ids": [1], "stop_token_ids": [7], "memory": "Remember", "best_of": 3,
    });
    for (name, value) in fields.as_object().unwrap() {
        for route in ROUTES {
            server.refuses(route, &asking(route, "Hi", json!({ name: value })), &format!("`{name}`"));
        }
    }
}

#[test]
fn the_order_of_samplers_is_followed_or_refused() {
    let server = random_v4();
    let hot = |fields| text(&server, with(json!({ "temperature": 50, "min_p": 0.999 }), fields));
    // At temperature 1 this min-p leaves only the argmax, and at 50 it leaves other tokens too.
    let greedy = text(&server, json!({ "temperature": 0 }));
    assert!(
        hot(json!({})) != greedy && hot(json!({ "samplers": ["temperature", "min_p"] })) == hot(json!({}))
    );
    for last in [
        json!({ "samplers": ["min_p", "temperature"] }),
        json!({ "samplers": "mt" }),
        json!({ "temperature_last": true }),
    ] {
        assert_eq!(hot(last), greedy);
    }
    assert_eq!(hot(json!({ "samplers": ["temperature"] })), text(&server, json!({ "temperature": 50 })));
    let reversed = json!({ "top_k": 5, "top_p": 0.5, "samplers": ["top_p", "top_k"] });
    server.refuses(COMPLETIONS, &asking(COMPLETIONS, "Hi", reversed), "`samplers`");
}

#[test]
fn other_spellings_are_honoured_and_named_in_errors() {
    let server = random_v4();
    let looping = json!({ "logit_bias": [[server.ids("7")[0], 30]], "dry_multiplier": 9 });
    for (usual, other) in [
        (
            json!({ "repeat_penalty": 9, "repeat_last_n": -1 }),
            json!({ "rep_pen": 9, "repetition_penalty_range": 0 }),
        ),
        (
            json!({ "repeat_penalty": 9, "repeat_last_n": -1 }),
            json!({ "rep_pen": 9, "repeat_last_n": 0, "api_type": "ooba" }),
        ),
        (json!({ "top_k": 2 }), json!({ "options": { "top_k": 2, "num_ctx": 4096 } })),
        (json!({ "max_tokens": 3 }), json!({ "num_predict": 3, "max_tokens": 30 })),
        (json!({ "temperature": 0 }), json!({ "do_sample": false })),
        (
            with(looping.clone(), json!({ "dry_multiplier": 0 })),
            with(looping.clone(), json!({ "dry_sequence_breakers": "[\"7\"]" })),
        ),
    ] {
        assert!(
            text(&server, usual.clone()) == text(&server, other)
                && text(&server, usual) != text(&server, json!({}))
        );
    }
    assert_ne!(text(&server, looping), "7".repeat(40));
    for (route, name, value) in [
        (CHAT, "repetition_penalty", json!(0)),
        (CHAT, "temp", json!(-1)),
        (MESSAGES, "stop_sequences", json!([1])),
        (COMPLETIONS, "logprobs", json!(21)),
        (COMPLETIONS, "sampler_seed", json!("x")),
    ] {
        server.refuses(route, &asking(route, "Hi", json!({ name: value })), &format!("`{name}`"));
    }
}

#[test]
fn fields_within_messages_and_tools_do_not_vanish() {
    let server = serve_trained("-n 1");
    let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
    for (route, tool, name) in [
        (
            CHAT,
            json!({ "type": "function", "function": { "name": "f", "input_schema": schema } }),
            "`tools[0].function.input_schema`",
        ),
        (
            CHAT,
            json!({ "type": "function", "function": { "name": "f" }, "parameters": schema }),
            "`tools[0].parameters`",
        ),
        (MESSAGES, json!({ "name": "f", "parameters": schema }), "`tools[0].parameters`"),
        (RESPONSES, json!({ "type": "function", "name": "f", "takes": schema }), "`tools[0].takes`"),
    ] {
        server.refuses(route, &asking(route, "Hi", json!({ "tools": [tool] })), name);
    }
    let messages = json!([{ "role": "user", "content": [{ "type": "text", "text": "Hi", "cache_control": { "type": "ephemeral" } }], "mood": "calm" }]);
    server.ask(CHAT, &json!({ "messages": messages, "tools": [{ "function": { "name": "f", "output_schema": schema, "cost": 3 } }] }));
    let log = server.log_until("the field tools[].function.cost is unknown");
    assert!(
        log.contains("the field messages[].mood is unknown") && log.matches("is unknown").count() == 2,
        "{log}"
    );
}

#[test]
fn messages_reasons_only_when_asked() {
    let reasons = |options, fields| {
        let reply = serve_trained(options)
            .ask(MESSAGES, &with(dialogue("greeting", 1), with(json!({ "max_tokens": 8 }), fields)));
        reply["content"][0]["type"] == "thinking"
    };
    assert!(!reasons("", json!({})) && !reasons("", json!({ "output_config": { "effort": "high" } })));
    assert!(
        reasons("", json!({ "thinking": { "type": "adaptive" } })) && reasons("--reasoning on", json!({}))
    );
    assert!(!reasons("--reasoning on", json!({ "thinking": { "type": "disabled" } })));
}

#[test]
fn hosted_tools_alone_are_refused() {
    let server = serve_trained("-n 1");
    for (route, hosted) in [
        (MESSAGES, json!({ "type": "web_search_20250305", "name": "web_search" })),
        (RESPONSES, json!({ "type": "web_search" })),
    ] {
        server.refuses(route, &asking(route, "Tides?", json!({ "tools": [hosted] })), "hosted service");
        server.ask(route, &asking(route, "Tides?", json!({ "tools": [hosted, { "name": "f" }] })));
    }
}

#[test]
fn a_filter_makes_a_greedy_model_sample() {
    let common = "--seed 1 -n 12 --ignore-eos";
    let run = |options| {
        minke(&format!("run Hello --raw --backend cpu {common} {options}")).model(&fixture("llama")).stdout()
    };
    for options in ["", "--temp 0"] {
        let server = serve(&fixture("llama"), &format!("{common} {options}"));
        assert_eq!(
            text(&server, json!({ "top_p": 0.95 })).trim_end(),
            run(format!("--top-p 0.95 {options}")).trim_end()
        );
        assert_eq!(text(&server, json!({ "top_p": 0.95 })) == text(&server, json!({})), !options.is_empty());
    }
}

#[test]
fn each_choice_says_why_it_ended() {
    let server = serve(&fixture("v4"), "--reasoning off --seed 1 -n 6");
    let fields = json!({ "n": 24, "logit_bias": [[1, 4], [server.ids("7")[0], 4]], "stop": "7" });
    for route in [CHAT, COMPLETIONS] {
        let request = asking(route, "Hi", fields.clone());
        let whole = server.ask(route, &request)["choices"].take();
        let mut details = Vec::new();
        for choice in server
            .stream(route, &request)
            .map(|mut chunk| chunk["choices"][0].take())
            .filter(|choice| !choice["finish_reason"].is_null())
        {
            assert_eq!(
                choice["stop_detail"],
                whole[choice["index"].as_u64().unwrap() as usize]["stop_detail"]
            );
            assert_eq!(choice["finish_reason"] == "length", choice["stop_detail"] == "max_tokens");
            details.push(choice["stop_detail"].clone());
        }
        assert!(
            details.len() == 24
                && ["stop", "stop_string", "max_tokens"]
                    .iter()
                    .all(|detail| details.contains(&json!(detail))),
            "{details:?}"
        );
    }
}

#[test]
fn the_token_that_ends_an_answer_has_a_logprob() {
    let server = serve_trained("--temp 0 --reasoning off");
    let prompt = server.ids("Hello! I am a very small whale.");
    let seven = server.ids("7")[0];
    for (token, stop) in [(1, json!([])), (seven, json!("7"))] {
        let fields = json!({ "prompt": prompt, "echo": true, "max_tokens": 1, "logprobs": 1, "logit_bias": [[token, 100]], "stop": stop });
        let choice = server.ask(COMPLETIONS, &fields)["choices"][0].take();
        assert_eq!(choice["logprobs"]["token_logprobs"].as_array().unwrap().len(), prompt.len() + 1);
        assert_eq!(choice["text"], "Hello! I am a very small whale.");
    }
    let chat = server.ask(CHAT, &asking(CHAT, "Hello!", json!({ "logprobs": true })));
    let response = server
        .ask(RESPONSES, &asking(RESPONSES, "Hello!", json!({ "include": ["message.output_text.logprobs"] })));
    let logprobs = chat["choices"][0]["logprobs"]["content"].as_array().unwrap();
    assert!(
        chat["usage"]["completion_tokens"] == logprobs.len() - 1
            && logprobs[logprobs.len() - 1]["token"] == "<｜end▁of▁sentence｜>"
    );
    assert_eq!(response["output"][0]["content"][0]["logprobs"].as_array().unwrap(), logprobs);
}
