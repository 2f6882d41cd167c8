use std::cell::RefCell;
use std::sync::Arc;

use minke_graph::{Backend, Placement, Resources, Result, StreamerFactory};

use crate::Link;
use crate::protocol::{PageTableDeltas, Reply, Request, split_tensors};

struct Worker<'a> {
    link: RefCell<Link>,
    backend: Box<dyn Backend>,
    models: &'a [Resources],
    streamer_factory: Arc<dyn StreamerFactory>,
    page_tables: PageTableDeltas,
}

/// Serves the requests of a [`Remote`](crate::Remote) until it disconnects. Rank 0 has the backend load its share of
/// one of the `models`.
pub fn serve(
    link: Link,
    backend: Box<dyn Backend>,
    models: &[Resources],
    streamer_factory: Arc<dyn StreamerFactory>,
) {
    let mut worker = Worker {
        link: link.into(),
        backend,
        models,
        streamer_factory,
        page_tables: PageTableDeltas::default(),
    };
    while let Some((request, raw)) = worker.link.get_mut().receive() {
        let arithmetic = worker.backend.info().arithmetic.clone();
        let (reply, raw) = match pollster::block_on(worker.handle(request, &raw)) {
            Ok((numbers, raw)) => (Reply::Done(numbers, worker.backend.counters()), raw),
            Err(error) => (Reply::Failed(error), Vec::new()),
        };
        if worker.backend.info().arithmetic != arithmetic {
            worker.link.get_mut().send(&Reply::Arithmetic(worker.backend.info().arithmetic.clone()), &[]);
        }
        worker.link.get_mut().send(&reply, &[&raw]);
    }
}

impl Worker<'_> {
    async fn handle(&mut self, request: Request, raw: &[u8]) -> Result<(Vec<usize>, Vec<u8>)> {
        match request {
            Request::Load { tensors, placement, device, capacity } => {
                let model = self.models.iter().find(|model| model.all_tensors().count() == tensors);
                let placement =
                    Placement { streamer_factory: Some(self.streamer_factory.clone()), ..placement };
                let resources =
                    model.expect("rank 0 has compared the models").clone().placed(placement).for_loading();
                let progress = |bytes| self.link.borrow_mut().send(&Reply::Progress(bytes), &[]);
                self.backend.load(&resources, device, capacity, &progress).await?;
            }
            Request::Reserve(slots) => self.backend.reserve(&slots)?,
            Request::Precompile(stages) => {
                let progress = |done, total| self.link.borrow_mut().send(&Reply::Compiled(done, total), &[]);
                self.backend.precompile(&stages, &progress)?;
            }
            Request::Compile(stage) => return Ok((vec![self.backend.compile(&stage)?.0], Vec::new())),
            Request::Run(plan, step, words) => {
                let step = self.page_tables.unpack(step);
                let inputs = split_tensors(&words, raw);
                let outputs =
                    self.backend.run(plan, &step, &Vec::from_iter(inputs.iter().map(Vec::as_slice))).await?;
                let raw = Vec::from_iter(outputs.iter().map(|output| bytemuck::cast_slice(output))).concat();
                return Ok((outputs.iter().map(Vec::len).collect(), raw));
            }
            Request::Read(ranges) => return Ok((Vec::new(), self.backend.read_caches(&ranges).await?)),
            Request::Write(ranges) => self.backend.write_caches(&ranges, raw).await?,
            Request::Reopen => {
                self.backend = self.backend.reopen().await?;
                self.page_tables = PageTableDeltas::default();
            }
        }
        Ok(Default::default())
    }
}
