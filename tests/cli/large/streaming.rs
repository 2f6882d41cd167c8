//! Expert streaming: what is read from disk, and what a failing file does.

use minke_testing::fixture;
use minke_testing::http::{COMPLETIONS, asking};
use minke_testing::placement::SyntheticModel;
use serde_json::json;

use crate::common::{minke, serve};

#[test]
#[cfg_attr(windows, ignore = "Windows lets no mapped file shrink")]
fn a_server_outlives_its_file() {
    let synthetic = SyntheticModel::new("--experts 24");
    let server = serve(&synthetic.path, "--expert-cache 1MB");
    assert!(server.banner.contains("experts: read from disk"), "{}", server.banner);
    let bytes = std::fs::read(&synthetic.path).unwrap();
    let ask = |text| server.post(COMPLETIONS, &asking(COMPLETIONS, text, json!({ "max_tokens": 4 })));
    std::fs::write(&synthetic.path, "").unwrap();
    let reply = ask("one");
    assert!(reply.status >= 500 && reply.text().contains("has shrunk"));
    std::fs::write(&synthetic.path, bytes).unwrap();
    assert_eq!((ask("two").status, server.get("/health").status), (200, 200));
    assert!(server.metric("expert_misses_total") > 0.0);
}

#[test]
fn bench_reports_the_expert_cache_as_json() {
    let report = minke("bench --backend cpu -p 4 -n 2 -r 1 --experts disk").model(&fixture("v4")).json();
    for key in ["hit_rate", "foreseen", "bytes_per_token"] {
        assert!(report["decode_streaming"][key].is_number(), "{key}");
    }
}
