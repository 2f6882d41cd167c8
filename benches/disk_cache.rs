//! Times the prefix cache on disk during one prefill, at two context lengths.
//!
//! `cargo bench --bench disk_cache`. The model has one tiny layer, so the stored records are small, but as many as V4-Flash's.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use minke_cpu::Cpu;
use minke_disk::{Config, Folder};
use minke_engine::{Engine, Request, Settings, Store, Token};
use minke_formats::Checkpoint;
use minke_models::Model;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A store that waits for the writing thread after each call, so that the thread's time can be told from the caller's.
struct Timed {
    folder: Arc<Folder>,
    /// The time spent in the step loop, and the time spent on the writing thread.
    times: Mutex<[Duration; 2]>,
}

impl Timed {
    fn time<T>(&self, call: impl FnOnce(&Folder) -> T) -> T {
        let start = Instant::now();
        let result = call(&self.folder);
        let handed_over = Instant::now();
        self.flush(Duration::MAX);
        let [in_loop, on_thread] = &mut *self.times.lock().unwrap();
        *in_loop += handed_over - start;
        *on_thread += handed_over.elapsed();
        result
    }
}

impl Store for Timed {
    fn capacity(&self) -> u64 {
        self.folder.capacity()
    }

    fn list(&self, namespace: &str) -> Vec<String> {
        self.time(|folder| folder.list(namespace))
    }

    fn has(&self, namespace: &str, name: &str) -> bool {
        self.time(|folder| folder.has(namespace, name))
    }

    fn read(&self, namespace: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>> {
        self.time(|folder| folder.read(namespace, name, max_bytes))
    }

    fn write(&self, namespace: &str, name: &str, record: Vec<u8>) -> bool {
        self.time(|folder| folder.write(namespace, name, record))
    }

    fn renew(&self, namespace: &str, names: Vec<String>) {
        self.time(|folder| folder.renew(namespace, names));
    }

    fn flush(&self, timeout: Duration) {
        self.folder.flush(timeout);
    }

    fn remove(&self, namespace: &str, name: &str) {
        self.time(|folder| folder.remove(namespace, name));
    }
}

fn prefill(checkpoint: &Checkpoint, tokens: usize) -> Result<[Duration; 2]> {
    let parent = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let folder =
        Folder::open(Config { parent: parent.path().to_owned(), cap: 20_000_000_000, ttl: None }, |_| {});
    let (model, resources) = Model::load(checkpoint)?;
    let key = folder.weights_key(model.identity(&resources), model.files(), &|_| {})?;
    let mut settings = Settings::default();
    settings.context = Some(tokens);
    let mut engine =
        pollster::block_on(Engine::new(model, resources, vec![Box::new(Cpu::new())], &settings, &|_| {}))?;
    let store = Arc::new(Timed { folder, times: Mutex::default() });
    engine.attach(store.clone(), key);
    engine.submit(Request { tokens: Token::prompt(&vec![7; tokens]), ..Request::default() })?;
    while !engine.is_idle() {
        pollster::block_on(engine.step());
    }
    Ok(*store.times.lock().unwrap())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.gguf");
    Command::new(env!("CARGO_BIN_EXE_minke"))
        .args(["synth", "--layers", "0", "--out"])
        .arg(&path)
        .output()?;
    let checkpoint = Checkpoint::open(&path)?;
    let mut totals = Vec::new();
    for tokens in [100_000, 1_000_000] {
        let [in_loop, on_thread] = prefill(&checkpoint, tokens)?;
        println!("{tokens:>9} tokens: {in_loop:.1?} in the step loop, {on_thread:.1?} on the writing thread");
        totals.push(in_loop + on_thread);
    }
    println!("ten times the context takes {:.1} times as long", totals[1].div_duration_f64(totals[0]));
    Ok(())
}
