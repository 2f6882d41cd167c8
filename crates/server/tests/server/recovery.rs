//! A lost device, behind a server in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use minke_cpu::Cpu;
use minke_graph::{
    Backend, BoxFuture, CacheRange, Capacity, Counters, DeviceInfo, Error, PlanId, Resources, Stage, Step,
};
use minke_testing::http::{COMPLETIONS, Client, asking};
use minke_testing::in_process::LoadingServer;
use minke_testing::{engine, fixture, settings};
use serde_json::json;

/// The CPU backend, on which steps and reopening fail while there are `outages` left. Each failure uses one up.
struct Flaky {
    cpu: Cpu,
    outages: Arc<AtomicUsize>,
}

impl Flaky {
    fn check(&self) -> minke_graph::Result<()> {
        match self.outages.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)) {
            Ok(_) => Err(Error::Failed { device: "the GPU".to_owned(), what: "an outage".to_owned() }),
            Err(_) => Ok(()),
        }
    }
}

impl Backend for Flaky {
    fn info(&self) -> &DeviceInfo {
        self.cpu.info()
    }

    fn counters(&self) -> Counters {
        self.cpu.counters()
    }

    fn load<'a>(
        &'a mut self,
        resources: &'a Arc<Resources>,
        device: usize,
        capacity: Capacity,
        progress: &'a dyn Fn(u64),
    ) -> BoxFuture<'a, ()> {
        self.cpu.load(resources, device, capacity, progress)
    }

    fn compile(&mut self, stage: &Stage) -> minke_graph::Result<PlanId> {
        self.cpu.compile(stage)
    }

    fn run<'a>(
        &'a mut self,
        plan: PlanId,
        step: &'a Step,
        inputs: &'a [&'a [f32]],
    ) -> BoxFuture<'a, Vec<Vec<f32>>> {
        Box::pin(async move {
            self.check()?;
            self.cpu.run(plan, step, inputs).await
        })
    }

    fn read_caches<'a>(&'a mut self, ranges: &'a [CacheRange]) -> BoxFuture<'a, Vec<u8>> {
        self.cpu.read_caches(ranges)
    }

    fn write_caches<'a>(&'a mut self, ranges: &'a [CacheRange], bytes: &'a [u8]) -> BoxFuture<'a, ()> {
        self.cpu.write_caches(ranges, bytes)
    }

    fn reopen(&self) -> BoxFuture<'_, Box<dyn Backend>> {
        Box::pin(async {
            self.check().map(|()| Box::new(Self { cpu: Cpu::new(), outages: self.outages.clone() }) as _)
        })
    }
}

/// Serves the Llama fixture from this backend until the tests end.
fn serve(backend: Flaky) -> Client {
    let engine = engine(&fixture("llama"), [Box::new(backend) as _], &settings(|_| {}));
    let server = LoadingServer::start(&fixture("llama"), 2);
    let client = server.client.clone();
    server.run(move || engine);
    client
}

#[test]
fn health_returns_without_a_request_even_if_reopening_fails_at_first() {
    let outages = Arc::new(AtomicUsize::new(0));
    let client = serve(Flaky { cpu: Cpu::new(), outages: outages.clone() });
    let request = asking(COMPLETIONS, "Hi", json!({}));
    let expected = client.ask(COMPLETIONS, &request)["choices"].take();

    outages.store(usize::MAX, Ordering::Relaxed);
    assert!(client.post(COMPLETIONS, &request).status >= 500);
    let health = client.get("/health");
    assert_eq!((health.status, health.json()["status"].take()), (503, json!("device_lost")));

    outages.store(2, Ordering::Relaxed);
    client.await_metric("device_restarts_total", 1.0);
    assert_eq!(client.get("/health").status, 200);
    assert_eq!(client.ask(COMPLETIONS, &request)["choices"], expected);
}
