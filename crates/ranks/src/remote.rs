use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minke_graph::{
    Backend, BoxFuture, CacheRange, Capacity, Counters, DeviceInfo, Error, PlanId, Resources, Result,
    SlotEnvelope, Stage, Step, let_others_start,
};

use crate::Link;
use crate::protocol::{PageTableDeltas, Reply, Request, split_tensors};

/// A proxy for the backend that another rank [serves](crate::serve).
pub struct Remote {
    rank: usize,
    info: DeviceInfo,
    /// Shared with the `Remote` that replaces this one when the backend is reopened after a failure.
    link: Arc<Mutex<Link>>,
    page_tables: PageTableDeltas,
    counters: Counters,
}

impl Remote {
    /// `info` is what that rank has said of its device.
    pub fn new(rank: usize, info: DeviceInfo, link: Link) -> Self {
        Self {
            rank,
            info,
            link: Arc::new(link.into()),
            page_tables: PageTableDeltas::default(),
            counters: Counters::default(),
        }
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a request's final reply. `progress` is called with each progress report that precedes it.
    fn reply(&mut self, progress: &dyn Fn(Reply)) -> Result<(Vec<usize>, Vec<u8>)> {
        let rank = self.rank;
        loop {
            let Some((reply, raw)) = self.link().receive() else {
                return Err(Error::RankEnded { rank });
            };
            match reply {
                Reply::Progress(_) | Reply::Compiled(..) => progress(reply),
                Reply::Arithmetic(arithmetic) => self.info.arithmetic = arithmetic,
                Reply::Done(numbers, counters) => {
                    self.counters = counters;
                    return Ok((numbers, raw));
                }
                Reply::Failed(cause) => return Err(Error::OnRank { rank, cause: cause.into() }),
            }
        }
    }

    fn call(&mut self, request: Request, raw: &[&[u8]]) -> Result<(Vec<usize>, Vec<u8>)> {
        self.link().send(&request, raw);
        self.reply(&|_| {})
    }
}

impl Backend for Remote {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn counters(&self) -> Counters {
        Counters { wire_bytes: self.link().bytes, ..self.counters }
    }

    fn load<'a>(
        &'a mut self,
        resources: &'a Arc<Resources>,
        device: usize,
        capacity: Capacity,
        progress: &'a dyn Fn(u64),
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let tensors = resources.all_tensors().count();
            let placement = resources.placement().clone();
            self.link().send(&Request::Load { tensors, placement, device, capacity }, &[]);
            let_others_start().await;
            let report = |reply| {
                if let Reply::Progress(bytes) = reply {
                    progress(bytes);
                }
            };
            self.reply(&report).map(drop)
        })
    }

    fn reserve(&mut self, slots: &SlotEnvelope) -> Result<()> {
        self.call(Request::Reserve(slots.clone()), &[]).map(drop)
    }

    fn precompile(&mut self, stages: &[Stage], progress: &dyn Fn(usize, usize)) -> Result<()> {
        self.link().send(&Request::Precompile(stages.to_vec()), &[]);
        let report = |reply| {
            if let Reply::Compiled(done, total) = reply {
                progress(done, total);
            }
        };
        self.reply(&report).map(drop)
    }

    fn compile(&mut self, stage: &Stage) -> Result<PlanId> {
        self.call(Request::Compile(stage.clone()), &[]).map(|(numbers, _)| PlanId(numbers[0]))
    }

    fn run<'a>(
        &'a mut self,
        plan: PlanId,
        step: &'a Step,
        inputs: &'a [&'a [f32]],
    ) -> BoxFuture<'a, Vec<Vec<f32>>> {
        Box::pin(async move {
            let request = Request::Run(
                plan,
                self.page_tables.pack(step),
                inputs.iter().map(|input| input.len()).collect(),
            );
            self.link()
                .send(&request, &Vec::from_iter(inputs.iter().map(|input| bytemuck::cast_slice(input))));
            let_others_start().await;
            self.reply(&|_| {}).map(|(words, raw)| split_tensors(&words, &raw))
        })
    }

    fn read_caches<'a>(&'a mut self, ranges: &'a [CacheRange]) -> BoxFuture<'a, Vec<u8>> {
        Box::pin(async { self.call(Request::Read(ranges.to_vec()), &[]).map(|(_, raw)| raw) })
    }

    fn write_caches<'a>(&'a mut self, ranges: &'a [CacheRange], bytes: &'a [u8]) -> BoxFuture<'a, ()> {
        Box::pin(async { self.call(Request::Write(ranges.to_vec()), &[bytes]).map(drop) })
    }

    fn reopen(&self) -> BoxFuture<'_, Box<dyn Backend>> {
        let info = self.info.clone();
        let link = self.link.clone();
        let mut new = Self {
            rank: self.rank,
            info,
            link,
            page_tables: PageTableDeltas::default(),
            counters: Counters::default(),
        };
        Box::pin(async { new.call(Request::Reopen, &[]).map(|_| Box::new(new) as _) })
    }
}
