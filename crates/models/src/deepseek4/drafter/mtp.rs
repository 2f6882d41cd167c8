use minke_formats::{Result, Tensor};
use minke_graph::ops::{Embed, Join, MAX_HEAD_DIM, Norm, Recall, RmsNorm, Store};
use minke_graph::{Builder, Cache, CacheLayout, Matrix, Storage, Value};

use super::Body;
use crate::deepseek4::DeepSeekV4;
use crate::weights::Weights;

/// Guesses one token from the token before it and the trunk's final streams before that. Its own streams then take their place,
/// for a further guess.
///
/// The reference puts such a pair at the streams' position. Here it is at the token's, so that a state depends on no later token.
/// Attention knows only distances, so nothing else changes but that position 0 has no pair.
pub struct Mtp {
    pub(super) tap: usize,
    /// The final streams of the last position.
    streams: Cache,
    of_token: (RmsNorm, Matrix),
    of_stream: (RmsNorm, Matrix),
    body: Body,
}

/// llama.cpp has the two projections side by side.
pub(super) fn split_projection(w: &mut Weights) -> Result<Option<[Tensor; 2]>> {
    let Some(both) = w.has("eh_proj.weight").then(|| w.take("eh_proj.weight").remove(0)) else {
        return Ok(None);
    };
    let (format, shape) = (both.format(), [both.rows(), both.cols() / 2]);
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
        trunk: &DeepSeekV4,
        halves: Option<[Tensor; 2]>,
        mut body: Body,
    ) -> Self {
        let [of_token, of_stream] = match halves {
            Some(halves) => halves.map(|half| w.resources.matrix(vec![half])),
            None => ["e_proj", "h_proj"].map(|name| w.linear(name)),
        };
        body.layers[0].attn.window_start = 1;
        let width = trunk.config.streams * trunk.config.hidden;
        Self {
            tap: trunk.layers.len(),
            streams: w.resources.cache(width, CacheLayout::Ring { span: 1 }, Storage::F32),
            of_token: (w.norm("enorm"), of_token),
            of_stream: (w.norm("hnorm"), of_stream),
            body,
        }
    }

    pub(super) fn observe(&self, g: &mut Builder, streams: Value) {
        self.keep(g, streams);
        let (input, layer) = (self.input(g), &self.body.layers[0]);
        let (x, _) = layer.attn_hc.fold(g, self.body.last_fold.begin(input));
        let key = g.project(x, layer.attn.kv);
        layer.attn.remember(g, key);
    }

    pub(super) fn guess(&self, g: &mut Builder) {
        let input = self.input(g);
        let streams = self.body.forward(g, input);
        g.scope("drafter.head");
        let streams = self.body.last_fold.settle(g, streams);
        self.keep(g, streams);
        let x = self.body.last_fold.finish(g, streams);
        self.body.predict(g, x);
    }

    /// `[n, d]`: the token's projection, added to each stream's.
    fn input(&self, g: &mut Builder) -> Value {
        let table = self.body.embed.table;
        let ([embedded], [streams]) =
            (g.add(Embed { table, copies: 1 }), g.add(Recall { ring: self.streams }));
        let mut project = |x: Value, (norm, matrix): (RmsNorm, Matrix)| {
            let [x] = g.add(Norm { x, norm });
            g.project(x, matrix)
        };
        let addend = Some(project(embedded, self.of_token));
        let parts = streams.split(table.cols).map(|stream| project(stream, self.of_stream)).collect();
        g.add::<1>(Join { parts, width: table.cols, addend })[0]
    }

    fn keep(&self, g: &mut Builder, x: Value) {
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
