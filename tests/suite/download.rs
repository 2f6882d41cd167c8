//! Models by name, from a stand-in for the Hub on the loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Minke, fixture, minke, scratch};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): a_download_resumes_and_is_then_cached, a_damaged_download_is_never_used, no_network_and_no_repository);
}

const WEIGHTS: &str = "model.safetensors";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Sends at most 100,000 bytes a connection.
    Cuts,
    Corrupts,
}

/// Serves the Llama fixture as `org/tiny`, and lists the requests that it gets.
fn serve(fault: Fault) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, seen) = (listener.local_addr().unwrap(), requests.clone());
    thread::spawn(move || {
        listener.incoming().take(100).for_each(|stream| respond(stream.unwrap(), fault, &seen))
    });
    (format!("http://{address}"), requests)
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn respond(mut stream: TcpStream, fault: Fault, seen: &Mutex<Vec<String>>) {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap();
    let from = head.iter().find_map(|line| {
        line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
    });
    seen.lock().unwrap().push(format!("{path} {}", from.unwrap_or(0)));

    let listed = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        let bytes = fs::read(entry.path()).unwrap();
        json!({"path": entry.file_name().to_str(), "size": bytes.len(), "oid": "0", "lfs": {"oid": sha256(&bytes)}})
    };
    let (status, mut body) = match path {
        "/api/models/org/tiny/revision/main" => (200, json!({"sha": "abc"}).to_string().into_bytes()),
        "/api/models/org/tiny/tree/abc?recursive=true" => (
            200,
            serde_json::to_vec(&fs::read_dir(fixture("llama")).unwrap().map(listed).collect::<Vec<_>>())
                .unwrap(),
        ),
        _ if let Some(name) = path.strip_prefix("/org/tiny/resolve/abc/") => (
            if from.is_some() { 206 } else { 200 },
            fs::read(fixture("llama").join(name)).unwrap().split_off(from.unwrap_or(0)),
        ),
        _ => (404, Vec::new()),
    };
    write!(stream, "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
        .unwrap();
    match fault {
        Fault::Cuts => body.truncate(100_000),
        Fault::Corrupts if path.ends_with(WEIGHTS) => *body.last_mut().unwrap() ^= 1,
        Fault::Corrupts => {}
    }
    stream.write_all(&body).unwrap();
}

fn run(repo: &str, endpoint: &str, cache: &Path) -> Minke {
    let minke = minke("run Hi -n 8 --backend cpu -m")
        .arg(repo)
        .env("HF_ENDPOINT", endpoint)
        .env("HF_HUB_CACHE", cache);
    minke.env("HF_HUB_OFFLINE", "").env("HF_HOME", cache).env("HF_TOKEN", "").env("NO_PROXY", "127.0.0.1")
}

fn a_download_resumes_and_is_then_cached() {
    let ((endpoint, requests), cache) = (serve(Fault::Cuts), scratch());
    let expected = minke("run Hi -n 8 --backend cpu").model(&fixture("llama")).stdout();
    assert_eq!(run("org/tiny", &endpoint, cache.path()).stdout(), expected);
    let made = std::mem::take(&mut *requests.lock().unwrap());
    assert_eq!(
        made.iter().filter_map(|request| Some(request.split_once(WEIGHTS)?.1)).collect::<Vec<_>>(),
        [" 0", " 100000", " 200000"]
    );

    let (folder, weights) =
        (cache.path().join("models--org--tiny"), fs::read(fixture("llama").join(WEIGHTS)).unwrap());
    assert_eq!(fs::read(folder.join("refs/main")).unwrap(), b"abc");
    assert_eq!(
        fs::read_link(folder.join("snapshots/abc").join(WEIGHTS)).unwrap(),
        Path::new("../../blobs").join(sha256(&weights))
    );
    assert_eq!(run("org/tiny", &endpoint, cache.path()).stdout(), expected);
    assert!(requests.lock().unwrap().is_empty());
}

fn a_damaged_download_is_never_used() {
    let cache = scratch();
    let output = run("org/tiny", &serve(Fault::Corrupts).0, cache.path()).output();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .ends_with("error: model.safetensors arrived damaged; run again to download it anew\n")
    );
    let (endpoint, _) = serve(Fault::Cuts);
    run("org/tiny", &endpoint, cache.path())
        .arg("--offline")
        .fails("neither a path nor complete", "--offline");
    assert!(!run("org/tiny", &endpoint, cache.path()).stdout().is_empty());
}

fn no_network_and_no_repository() {
    let cache = scratch();
    run("org/absent", &serve(Fault::Cuts).0, cache.path())
        .fails("neither a path nor a public repository", "HF_TOKEN");
    // This server hangs up at once.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().take(10).for_each(drop));
    run("org/tiny", &endpoint, cache.path()).fails("cannot reach", "check the network");
}
