//! Multi-token prediction (MTP), the drafter of V4's April release.

use minke_formats::{Result, Tensor};
use minke_graph::ops::{Embed, Join, MAX_HEAD_DIM, Norm, Recall, RmsNorm, Store};
use minke_graph::{Builder, Cache, CacheLayout, Matrix, Storage, Value};

use super::Body;
use crate::deepseek4::DeepSeekV4;
use crate::weights::Weights;

/// Drafts one token from a pair: the previous token, and the target model's final residual streams at the position
/// before that token. For each further draft token, the module's own output streams take their place.
///
/// DeepSeek's code puts a pair at the streams' position. Here it is at the token's, so that the KV cache depends on no
/// later token. RoPE is relative, so the only difference is that position 0 has no pair.
pub struct Mtp {
    /// The target model's number of layers: it reads the streams after the last one.
    pub(super) target_layer: usize,
    /// A ring buffer with the final residual streams of the last position.
    streams: Cache,
    token_projection: (RmsNorm, Matrix),
    stream_projection: (RmsNorm, Matrix),
    body: Body,
}

/// Splits `eh_proj`, in which llama.cpp stores `e_proj` and `h_proj` side by side. `None` if the file has them apart.
pub(super) fn split_projection(w: &mut Weights) -> Result<Option<[Tensor; 2]>> {
    let Some(both) = w.has("eh_proj.weight").then(|| w.take("eh_proj.weight").remove(0)) else {
        return Ok(None);
    };
    let format = both.format();
    let shape = [both.rows(), both.cols() / 2];
    let half = |half: usize| {
        let shares =
            both.planes()[0].chunks(both.planes()[0].len().div_ceil(2 * shape[0])).skip(half).step_by(2);
        Tensor::new(both.name(), format, &shape, [Vec::from_iter(shares.flatten().copied()).into()])
            .map(|half| half.with_codebook_of(&both))
    };
    Ok(Some([half(0)?, half(1)?]))
}

impl Mtp {
    pub(super) fn load(
        w: &mut Weights,
        target: &DeepSeekV4,
        halves: Option<[Tensor; 2]>,
        mut body: Body,
    ) -> Self {
        let [token_projection, stream_projection] = match halves {
            Some(halves) => halves.map(|half| w.resources.matrix(vec![half])),
            None => ["e_proj", "h_proj"].map(|name| w.linear(name)),
        };
        body.layers[0].attn.window_start = 1;
        let width = target.config.streams * target.config.hidden;
        Self {
            target_layer: target.layers.len(),
            streams: w.resources.cache(width, CacheLayout::Ring { span: 1 }, Storage::F32),
            token_projection: (w.norm("enorm"), token_projection),
            stream_projection: (w.norm("hnorm"), stream_projection),
            body,
        }
    }

    /// Stores the target model's final streams, and writes the layer's sliding window.
    pub(super) fn fill_ring_buffers(&self, g: &mut Builder, streams: Value) {
        self.store_streams(g, streams);
        let input = self.input(g);
        let layer = &self.body.layers[0];
        let (x, _) = layer.attn_hc.fold(g, self.body.last_fold.begin(input));
        let key = g.project(x, layer.attn.kv);
        layer.attn.store_window(g, key);
    }

    pub(super) fn draft(&self, g: &mut Builder) {
        let input = self.input(g);
        let streams = self.body.forward(g, input);
        g.scope("drafter.head");
        let streams = self.body.last_fold.materialize(g, streams);
        self.store_streams(g, streams);
        let x = self.body.last_fold.finish(g, streams);
        self.body.predict(g, x);
    }

    /// The layer's input, `[n, d]`: the token embedding's projection, added to the projection of each stored stream.
    fn input(&self, g: &mut Builder) -> Value {
        let table = self.body.embed.table;
        let [embedded] = g.add(Embed { table, copies: 1 });
        let [streams] = g.add(Recall { ring: self.streams });
        let mut project = |x: Value, (norm, matrix): (RmsNorm, Matrix)| {
            let [x] = g.add(Norm { x, norm });
            g.project(x, matrix)
        };
        let addend = Some(project(embedded, self.token_projection));
        let parts = streams.split(table.cols).map(|stream| project(stream, self.stream_projection)).collect();
        g.add::<1>(Join { parts, width: table.cols, addend })[0]
    }

    /// Writes streams to the ring buffer. `Store` works on heads, so the row is cut into the largest that divide it.
    fn store_streams(&self, g: &mut Builder, x: Value) {
        let head_dim = MAX_HEAD_DIM.min(1 << x.width.trailing_zeros());
        g.add_any(Store {
            x,
            head_dim,
            norm: None,
            rope: None,
            cache: self.streams,
            value_heads: 0,
            latent: None,
        });
    }
}
