//! The default prefill chunk.
//!
//! A GPU prefills faster with more rows: at 512, each of V4-Flash's experts gets 12, which do not fill one tile of the grouped
//! GEMM. But a larger chunk needs more scratch memory and larger ring buffers, and makes every dispatch longer.

use minke_graph::ops::Op;
use minke_graph::{DeviceKind, Graph, MAX_WORK};

use super::Planner;
use crate::runner::programs;
use crate::{Result, Settings};

/// The chunks that are tried in turn, before that of the settings.
const LARGE_CHUNKS: [usize; 2] = [2048, 1024];

impl Planner<'_> {
    /// Returns the settings with the largest chunk, up to `max_chunk`, that fits the free memory without shortening the context,
    /// and whose submissions stay within [`MAX_WORK`].
    ///
    /// Only a GPU that holds the whole model gets one. The CPU gains little, and a new request would wait longer for the step that
    /// runs. Streamed or offloaded experts have a use for any spare memory. With pipeline parallelism a step has several chunks,
    /// and larger ones would overlap less.
    pub fn with_larger_chunk(&self, settings: Settings, max_chunk: usize) -> Result<Settings> {
        let device = &self.devices[0];
        let holds_all = settings.placement.devices() == 1 && settings.placement.is_resident();
        if device.kind != DeviceKind::Hardware || !holds_all {
            return Ok(settings);
        }
        let context = Some(self.plan(&settings)?.context());
        let chunks = LARGE_CHUNKS.map(|chunk| chunk.min(max_chunk));
        for chunk in chunks.into_iter().filter(|&chunk| chunk > settings.chunk) {
            let mut larger = Settings { chunk, context, ..settings.clone() };
            larger.large_chunk_depth = self.bounded_depth(&larger)?;
            let plan = self.plan(&larger)?.0[0];
            let is_free = plan.total() + plan.headroom <= device.free;
            if plan.fits() && is_free && plan.chunk <= larger.large_chunk_depth {
                return Ok(larger);
            }
        }
        Ok(settings)
    }

    /// The depth up to which every submission of a whole chunk stays within [`MAX_WORK`].
    fn bounded_depth(&self, settings: &Settings) -> Result<usize> {
        let resources = &self.placed(settings);
        let limits = self.limits(settings, resources)?;
        let kinds = limits.largest_kinds(self.model).filter(|(drafter_pass, _)| drafter_pass.is_none());
        let bounded = kinds.take_while(|&kind| is_bounded(&programs::graph(kind, self.model, resources)));
        Ok(bounded.last().map_or(0, |(_, bucket)| bucket.depth))
    }
}

/// Whether each op fits one submission. The experts need not, since a GPU spreads them over several.
fn is_bounded(graph: &Graph) -> bool {
    graph.stages.iter().all(|stage| {
        stage.nodes().all(|node| matches!(node.op, Op::Experts(_)) || node.work(&stage.bucket) <= MAX_WORK)
    })
}
