//! Rewrites the ops at a cut between two devices, so that few bytes cross it. Models know nothing of it.

use crate::ops::{FoldStreams, Op, Scale, UnfoldStreams, Weighing};
use crate::{Builder, Node, Resources, Value};

impl Builder {
    /// Makes only the residual streams cross a cut, `[n, d]`.
    ///
    /// A [`FoldStreams`] also sums the previous layer's experts and adds them to the streams. As a device's first op it would need
    /// each expert's output, three times as many bytes in V4-Flash. So an [`UnfoldStreams`] before the cut does that, with the
    /// same arithmetic.
    pub(crate) fn narrow_cuts(&mut self, resources: &Resources) {
        // The device of the last fold, and its index among the rewritten nodes.
        let mut last_fold = None;
        for mut node in std::mem::take(&mut self.nodes) {
            if let Node { op: Op::FoldStreams(fold), scope, .. } = &mut node {
                let device = resources.placement().device_of(resources.layer_of(fold.projection.id));
                if let Some((_, index)) = last_fold.filter(|&(last_device, _)| last_device != device) {
                    self.scope(&*scope);
                    self.unfold_early(fold, index);
                }
                last_fold = Some((device, self.nodes.len()));
            }
            self.nodes.push(node);
        }
    }

    /// Moves `fold`'s reads of the fold at `previous_fold`, and of its sublayer, before the cut. Lagged weights that are no whole
    /// vectors of four cannot be copied, and cross in their block.
    fn unfold_early(&mut self, fold: &mut FoldStreams, previous_fold: usize) {
        if let Some(previous) = fold.previous.take() {
            [fold.streams] = self.add(UnfoldStreams { streams: fold.streams, previous });
        }
        if let Weighing::Lagged(weights) = &mut fold.weighing
            && weights.width.is_multiple_of(4)
        {
            *weights = self.copy_after(previous_fold, *weights);
        }
    }

    /// Copies a result of the node at `index` to a block of its own, on that node's device. Only whole blocks cross a cut.
    /// The width must be a multiple of 4.
    fn copy_after(&mut self, index: usize, x: Value) -> Value {
        let [copy] = self.add(Scale { x, factor: 1.0 });
        self.nodes[index + 1..].rotate_right(1);
        copy
    }
}
