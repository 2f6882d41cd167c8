//! From requests to prompts.

use minke_testing::http::{CHAT, with};
use minke_testing::{read_json, reference};
use serde_json::json;

use crate::common::serve_trained;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): the_golden_prompts_render);
}

fn the_golden_prompts_render() {
    let server = serve_trained("");
    let folder = reference("encoding/deepseek-v4-flash-0731");
    let case = |number: usize| {
        let input = read_json(&folder.join(format!("test_input_{number}.json")));
        let request = if input.is_array() { json!({ "messages": input }) } else { input };
        let golden = std::fs::read_to_string(folder.join(format!("test_output_{number}.txt"))).unwrap();
        (with(request, json!({ "add_generation_prompt": false, "thinking": number != 4 })), golden)
    };
    for (request, golden) in [case(1), case(2)] {
        assert_eq!(server.prompt(&request), golden);
    }

    // No API puts tools on a user's message. With them on the request, only their place differs.
    let (mut request, golden) = case(3);
    server.refuses(CHAT, &request, "messages[2].tools");
    request["tools"] = request["messages"][2]["tools"].take();
    request["messages"][2]["role"] = "user".into();
    let tools = &golden[golden.find("\n\n## Tools").unwrap()..golden.find("<｜Assistant｜>").unwrap()];
    assert_eq!(
        server.prompt(&request),
        golden.replace(tools, "").replace("<｜latest_", &format!("{tools}<｜latest_"))
    );

    let (mut request, golden) = case(4);
    assert_eq!(server.prompt(&request), golden);
    request["messages"][4]["task"] = "title".into();
    server.refuses(CHAT, &request, "messages[4].task");
}
