//! V4.1's prompts and calls.

use minke_testing::http::with;
use minke_testing::{reference, scratch};
use serde_json::{Value, json};

use crate::common::images::{data_url, with_vision_encoder};
use crate::common::serve;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): the_golden_prompts_render);
}

fn the_golden_prompts_render() {
    let folder = scratch();
    let cases = reference("encoding/deepseek-v4.1-flash");
    let server = serve(&with_vision_encoder(folder.path()), "");
    for number in 1..=5 {
        let mut input = std::fs::read_to_string(cases.join(format!("test_input_{number}.json"))).unwrap();
        for name in ["carrots", "corn"] {
            input = input.replace(&format!("examples/images/{name}.jpeg"), &data_url("small.png"));
        }
        let input: Value = serde_json::from_str(&input).unwrap();
        let request = if input.is_array() { json!({ "messages": input }) } else { input };
        let golden = std::fs::read_to_string(cases.join(format!("test_output_{number}.txt"))).unwrap();
        let request =
            with(request, json!({ "add_generation_prompt": number == 5, "thinking": number % 4 == 1 }));
        assert_eq!(server.prompt(&request), golden, "case {number}");
    }
}
