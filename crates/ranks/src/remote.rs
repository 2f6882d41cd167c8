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
    connection: Arc<Mutex<Connection>>,
    page_tables: PageTableDeltas,
    counters: Counters,
    /// The reply to the stage that was last [started](Backend::start), if it has had to make way for another request.
    early_reply: Option<Result<Done>>,
}

/// The numbers and the raw bytes of a [`Reply::Done`].
type Done = (Vec<usize>, Vec<u8>);

struct Connection {
    link: Link,
    /// Whether a request has been sent, and its final reply has not been received.
    is_reply_due: bool,
}

impl Remote {
    /// `info` is what that rank has said of its device.
    pub fn new(rank: usize, info: DeviceInfo, link: Link) -> Self {
        Self::over(rank, info, Arc::new(Connection { link, is_reply_due: false }.into()))
    }

    fn over(rank: usize, info: DeviceInfo, connection: Arc<Mutex<Connection>>) -> Self {
        Self {
            rank,
            info,
            connection,
            page_tables: PageTableDeltas::default(),
            counters: Counters::default(),
            early_reply: None,
        }
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Requests and replies alternate, so this first waits for any stage that runs in the background.
    fn send(&mut self, request: Request, raw: &[&[u8]]) {
        if self.connection().is_reply_due {
            self.early_reply = Some(self.reply(&|_| {}));
        }
        let mut connection = self.connection();
        connection.link.send(&request, raw);
        connection.is_reply_due = true;
    }

    fn send_stage(&mut self, plan: PlanId, step: &Step, inputs: &[&[f32]]) {
        let words = inputs.iter().map(|input| input.len()).collect();
        let request = Request::Run(plan, self.page_tables.pack(step), words);
        self.send(request, &Vec::from_iter(inputs.iter().map(|input| bytemuck::cast_slice(input))));
    }

    /// Waits for a request's final reply. `progress` is called with each progress report that precedes it.
    fn reply(&mut self, progress: &dyn Fn(Reply)) -> Result<Done> {
        let rank = self.rank;
        self.connection().is_reply_due = false;
        loop {
            let Some((reply, raw)) = self.connection().link.receive() else {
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

    fn call(&mut self, request: Request, raw: &[&[u8]]) -> Result<Done> {
        self.send(request, raw);
        self.reply(&|_| {})
    }
}

impl Backend for Remote {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn counters(&self) -> Counters {
        Counters { wire_bytes: self.connection().link.bytes, ..self.counters }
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
            self.send(Request::Load { tensors, placement, device, capacity }, &[]);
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
        self.send(Request::Precompile(stages.to_vec()), &[]);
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
            self.send_stage(plan, step, inputs);
            let_others_start().await;
            self.reply(&|_| {}).map(|(words, raw)| split_tensors(&words, &raw))
        })
    }

    fn start(&mut self, plan: PlanId, step: &Step, inputs: &[&[f32]]) -> bool {
        self.send_stage(plan, step, inputs);
        self.early_reply = None;
        true
    }

    fn collect(&mut self) -> BoxFuture<'_, Vec<Vec<f32>>> {
        Box::pin(async move {
            let_others_start().await;
            assert!(
                self.early_reply.is_some() || self.connection().is_reply_due,
                "no stage has been started"
            );
            let reply = self.early_reply.take().unwrap_or_else(|| self.reply(&|_| {}));
            reply.map(|(words, raw)| split_tensors(&words, &raw))
        })
    }

    fn read_caches<'a>(&'a mut self, ranges: &'a [CacheRange]) -> BoxFuture<'a, Vec<u8>> {
        Box::pin(async { self.call(Request::Read(ranges.to_vec()), &[]).map(|(_, raw)| raw) })
    }

    fn write_caches<'a>(&'a mut self, ranges: &'a [CacheRange], bytes: &'a [u8]) -> BoxFuture<'a, ()> {
        Box::pin(async { self.call(Request::Write(ranges.to_vec()), &[bytes]).map(drop) })
    }

    fn reopen(&self) -> BoxFuture<'_, Box<dyn Backend>> {
        let mut new = Self::over(self.rank, self.info.clone(), self.connection.clone());
        Box::pin(async { new.call(Request::Reopen, &[]).map(|_| Box::new(new) as _) })
    }
}
