//! Real clients against the real binary: the scripts in `tests/clients`.

use std::path::Path;

use minke_testing::http::Server;
use minke_testing::{Minke, fixture, root, scratch};

use crate::common::images::with_vision_encoder;
use crate::common::{minke, serve, serve_trained};
use crate::support::{Need, SMOLLM2, chromium, client};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Clients]): the_official_sdks_complete_a_tool_loop);
    tests!(suite.add([Need::Clients, Need::SmolLm2]): the_official_sdks_chat_with_smollm2);
    tests!(suite.add([Need::Clients, Need::Chromium]): the_page_works_in_chromium, the_page_shows_and_sends_images);
}

fn run(script: &str, server: &Server, arguments: &[&str]) {
    let client = client(script).arg(format!("http://{}", server.address));
    arguments.iter().fold(client, Minke::arg).stdout();
}

fn the_official_sdks_complete_a_tool_loop() {
    // With keep-alive events between all others, and a new cache for each loop.
    for api in ["chat", "responses", "messages"] {
        for how in ["whole", "stream"] {
            run("sdks.py", &serve_trained("--api-key secret --keep-alive 0.001"), &["tools", api, how]);
        }
    }
}

fn the_official_sdks_chat_with_smollm2() {
    run(
        "sdks.py",
        &Server::start(minke(&format!("serve --port 0 -m {SMOLLM2} --offline --backend cpu -c 1024"))),
        &["smollm2"],
    );
}

fn the_page_works_in_chromium() {
    let screenshot = root().join("target/page.png");
    let server = serve_trained("--api-key secret --chunk 8");
    run("page.py", &server, &[chromium(), &screenshot].map(|path| path.to_str().unwrap()));
    server.log_until("cancelled");
}

fn the_page_shows_and_sends_images() {
    let folder = scratch();
    let paths =
        [chromium(), &fixture("picture.png"), &root().join("target/page-images.png")].map(Path::to_owned);
    let server = serve(&with_vision_encoder(folder.path()), "-n 4 --nothink --ignore-eos");
    run("page_images.py", &server, &paths.each_ref().map(|path| path.to_str().unwrap()));
}
