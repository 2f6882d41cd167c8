//! A stand-in for the Hugging Face Hub on the loopback address. It has one repository, `org/tiny`, at commit `abc`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{Minke, files_under, hex, scratch};

/// Files in a page of the listing.
const PAGE: usize = 3;

/// A file of `size` bytes that starts with `head`. The rest is zeros.
#[derive(Clone)]
pub struct File {
    pub head: Vec<u8>,
    pub size: u64,
}

impl From<Vec<u8>> for File {
    fn from(head: Vec<u8>) -> Self {
        Self { size: head.len() as u64, head }
    }
}

/// What the hub serves, how it misbehaves, and what it has been asked.
#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, File>,
    /// The most bytes of a file that a connection carries.
    pub cut_after: Option<u64>,
    pub ignores_ranges: bool,
    /// A file that arrives with a wrong bit.
    pub corrupts: Option<&'static str>,
    /// The bearer token that the hub demands.
    pub token: Option<&'static str>,
    /// Requests for files that are still to get a 429.
    pub busy_for: usize,
    /// The header that comes with those 429 replies, in place of `Retry-After: 0`.
    pub pause: Option<&'static str>,
    /// Each request for a file: its name, and the bytes that were asked for.
    pub requests: Vec<(String, std::ops::Range<u64>)>,
}

/// The mock hub, and an empty `HF_HOME` for its clients.
pub struct Hub {
    endpoint: String,
    state: Arc<Mutex<State>>,
    pub home: TempDir,
}

pub fn files_in(folder: &Path) -> BTreeMap<String, File> {
    let name = |file: &Path| file.strip_prefix(folder).unwrap().to_str().unwrap().replace('\\', "/");
    files_under(folder).iter().map(|file| (name(file), fs::read(file).unwrap().into())).collect()
}

impl Hub {
    pub fn serving(files: BTreeMap<String, File>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            for (stream, state) in
                listener.incoming().map_while(|stream| Some((stream.ok()?, shared.upgrade()?)))
            {
                // A client may hang up once it has what it wants.
                let _ = respond(stream, &mut state.lock().unwrap());
            }
        });
        Self { endpoint, state, home: scratch() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Points a command at this hub and at its own download cache, whatever the environment of the tests says.
    pub fn connect(&self, command: Minke) -> Minke {
        let unset = [
            "HF_HUB_CACHE",
            "HUGGINGFACE_HUB_CACHE",
            "HF_HUB_OFFLINE",
            "HF_TOKEN",
            "HF_TOKEN_PATH",
            "HUGGING_FACE_HUB_TOKEN",
        ];
        let minke = unset.into_iter().fold(command, |minke, name| minke.env(name, ""));
        minke.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path()).env("NO_PROXY", "127.0.0.1")
    }
}

fn listed((path, file): (&String, &File)) -> serde_json::Value {
    let git = Sha1::new_with_prefix(format!("blob {}\0", file.size)).chain_update(&file.head).finalize();
    let large = (!path.ends_with(".json")).then(|| json!({"oid": hex(&Sha256::digest(&file.head))}));
    json!({"path": path, "size": file.size, "oid": hex(&git), "lfs": large})
}

fn respond(mut stream: TcpStream, state: &mut State) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        head.iter()
            .find_map(|line| Some(line.split_once(": ").filter(|(key, _)| key.eq_ignore_ascii_case(name))?.1))
    };
    let path =
        &*percent_encoding::percent_decode_str(head[0].split(' ').nth(1).unwrap()).decode_utf8().unwrap();
    let mut send = |status: u16, headers: &str, len: u64, body: &mut dyn Read| {
        write!(stream, "HTTP/1.1 {status} -\r\n{headers}Content-Length: {len}\r\nConnection: close\r\n\r\n")?;
        io::copy(body, &mut stream).map(drop)
    };
    let mut reply = |status, headers: &str, json: serde_json::Value| {
        send(status, headers, json.to_string().len() as u64, &mut json.to_string().as_bytes())
    };

    if state.token.is_some_and(|token| header("authorization") != Some(&format!("Bearer {token}"))) {
        return reply(401, "", json!({}));
    }
    if let Some("main" | "abc" | "refs/pr/1") = path.strip_prefix("/api/models/org/tiny/revision/") {
        return reply(200, "", json!({"sha": "abc"}));
    }
    if let Some(cursor) = path.strip_prefix("/api/models/org/tiny/tree/abc?recursive=true") {
        let first = cursor.strip_prefix("&cursor=").map_or(0, |cursor| cursor.parse().unwrap());
        let link = format!(
            "Link: <{}?recursive=true&cursor={}>; rel=\"next\"\r\n",
            path.split('?').next().unwrap(),
            first + PAGE
        );
        let more = first + PAGE < state.files.len();
        return reply(
            200,
            if more { &link } else { "" },
            state.files.iter().skip(first).take(PAGE).map(listed).collect(),
        );
    }
    let Some((name, file)) =
        path.strip_prefix("/org/tiny/resolve/abc/").and_then(|name| state.files.get_key_value(name))
    else {
        return reply(404, "", json!({}));
    };
    if state.busy_for > 0 {
        state.busy_for -= 1;
        return reply(429, state.pause.unwrap_or("Retry-After: 0\r\n"), json!({}));
    }

    let asked = header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let asked = asked
        .map(|(first, last)| first.parse().unwrap()..last.parse().map_or(file.size, |last: u64| last + 1));
    state.requests.push((name.clone(), asked.clone().unwrap_or(0..file.size)));
    let (status, range) =
        asked.filter(|_| !state.ignores_ranges).map_or((200, 0..file.size), |range| (206, range));
    let mut start = file.head.get(range.start as usize..).unwrap_or_default().to_vec();
    if state.corrupts == Some(name) {
        start[0] ^= 1;
    }
    let len = range.end - range.start;
    let stated = format!("Content-Range: bytes {}-{}/{}\r\n", range.start, range.end - 1, file.size);
    let mut body = Read::chain(&start[..], io::repeat(0)).take(state.cut_after.unwrap_or(len).min(len));
    send(status, if status == 206 { &stated } else { "" }, len, &mut body)
}
