//! Chromium's WGSL compiler is stricter than naga, about barriers above all.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use minke_testing::kernels::{KERNELS, fused_kernels};
use minke_testing::scratch;

use crate::kernels::variants;
use crate::support::{Need, chromium};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Chromium]): chromium_accepts_every_variant_without_matrices);
}

/// naga accepts this kernel and Chromium does not, which shows that errors reach the test.
const DIVERGENT_BARRIER: &str = "@compute @workgroup_size(2)
fn main(@builtin(local_invocation_index) i: u32) { if i == 0u { return; } workgroupBarrier(); }";

/// Logs one line: a JSON object of each rejected source's name and first error.
const PAGE: &str = r#"<meta charset="utf-8"><script src="sources.js"></script><script type="module">
const rejected = {};
try {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice({ requiredFeatures: ["subgroups"] });
    for (const [name, code] of sources) {
        device.pushErrorScope("validation");
        device.createShaderModule({ code });
        const error = await device.popErrorScope();
        if (error) rejected[name] = error.message;
    }
} catch (error) {
    rejected.page = String(error);
}
console.log(`<verdict>${JSON.stringify(rejected)}</verdict>`);
</script>"#;

fn chromium_accepts_every_variant_without_matrices() {
    let needs = variants();
    let mut sources = vec![("control".to_owned(), DIVERGENT_BARRIER.to_owned())];
    for kernel in KERNELS.iter().chain(&fused_kernels()) {
        let prelude = match needs[kernel.variant()] {
            // Cooperative matrices are an extension that only wgpu has.
            Need::Feature(need) if need.is_matrices() => continue,
            // As the backend adds it in a browser.
            Need::Feature(minke_wgsl::Need::Subgroups) => "enable subgroups;\n",
            _ => "",
        };
        sources
            .push((format!("{}={}", kernel.name(), kernel.variant()), [prelude, kernel.source()].concat()));
    }
    let rejected = compile(&sources);
    assert_eq!(rejected.keys().collect::<Vec<_>>(), ["control"], "{rejected:#?}");
}

fn compile(sources: &[(String, String)]) -> BTreeMap<String, String> {
    let folder = scratch();
    let script = format!("const sources = {};", serde_json::json!(sources));
    std::fs::write(folder.path().join("sources.js"), script).unwrap();
    std::fs::write(folder.path().join("page.html"), PAGE).unwrap();

    let mut command = Command::new(chromium());
    command.args(["--headless", "--enable-unsafe-webgpu", "--enable-logging=stderr", "--no-first-run"]);
    let network = ["background-networking", "component-update", "quic", "sync"];
    command.args(network.map(|feature| format!("--disable-{feature}")));
    command.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    command.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    // Its sandbox fails as root and under Ubuntu's AppArmor. It opens only this page.
    command.arg("--no-sandbox");
    let mut browser = command.arg(folder.path().join("page.html")).stderr(Stdio::piped()).spawn().unwrap();

    let log = BufReader::new(browser.stderr.take().unwrap());
    let (send, receive) = mpsc::channel();
    std::thread::spawn(move || {
        let verdict =
            |line: String| Some(line.split_once("<verdict>")?.1.split_once("</verdict>")?.0.to_owned());
        send.send(log.lines().map_while(Result::ok).find_map(verdict))
    });
    let verdict = receive.recv_timeout(Duration::from_secs(300));
    browser.kill().and_then(|()| browser.wait()).unwrap();
    serde_json::from_str(&verdict.ok().flatten().expect("Chromium gave no verdict")).unwrap()
}
