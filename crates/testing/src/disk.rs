//! Disk caches for engines in this process.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use minke_disk::{Folder, Notice};
use minke_engine::{Engine, Store};

/// A disk store that waits for each write, so that another engine sees it at once. `operations` counts the records
/// touched.
pub struct Disk {
    folder: Arc<Folder>,
    pub operations: AtomicUsize,
}

impl Disk {
    pub fn open(parent: &Path, cap: u64) -> Arc<Self> {
        let config = minke_disk::Config { parent: parent.to_owned(), cap, ttl: None };
        let folder =
            Folder::open(config, |notice| assert!(matches!(notice, Notice::FirstWrite(_)), "{notice:?}"));
        Arc::new(Self { folder, operations: AtomicUsize::new(0) })
    }

    pub fn attach(self: &Arc<Self>, mut engine: Engine) -> Engine {
        let (model, resources) = engine.weights();
        let key = self.folder.weights_key(model.identity(resources), model.files(), &|_| {}).unwrap();
        engine.attach(self.clone(), key);
        engine
    }

    fn counted<T>(&self, records: usize, result: T) -> T {
        self.operations.fetch_add(records, Ordering::Relaxed);
        self.flush(Duration::MAX);
        result
    }
}

/// Gives an engine a folder for its prefix cache.
pub fn on_disk(engine: Engine, folder: &Path) -> Engine {
    Disk::open(folder, 1 << 30).attach(engine)
}

impl Store for Disk {
    fn capacity(&self) -> u64 {
        self.folder.capacity()
    }

    fn list(&self, namespace: &str) -> Vec<String> {
        self.folder.list(namespace)
    }

    fn has(&self, namespace: &str, name: &str) -> bool {
        self.counted(1, self.folder.has(namespace, name))
    }

    fn read(&self, namespace: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>> {
        self.counted(1, self.folder.read(namespace, name, max_bytes))
    }

    fn write(&self, namespace: &str, name: &str, record: Vec<u8>) -> bool {
        self.counted(1, self.folder.write(namespace, name, record))
    }

    fn renew(&self, namespace: &str, names: Vec<String>) {
        let count = names.len();
        self.folder.renew(namespace, names);
        self.counted(count, ());
    }

    fn flush(&self, timeout: Duration) {
        self.folder.flush(timeout);
    }

    fn remove(&self, namespace: &str, name: &str) {
        self.folder.remove(namespace, name);
    }
}
