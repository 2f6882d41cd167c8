//! Rewrites [`Experts`] ops whose routed experts are streamed or offloaded to the host. Models know nothing of it.

use crate::ops::{Experts, Fetch, Join, Mlp, Op, Route, Selection, SwiGlu};
use crate::{Builder, Home, Node, Resources, Value};

impl Builder {
    pub(crate) fn offload(&mut self, resources: &Resources) {
        let nodes = std::mem::take(&mut self.nodes);
        for (index, node) in nodes.iter().enumerate() {
            let op = match experts_of(node, resources) {
                Some((op, pool, Home::Slots(_))) => {
                    self.scope(&node.scope);
                    let predicted = self.prefetch(op.x, pool, &nodes[index + 1..], resources);
                    Experts { fetch: Some(Fetch { pool, predicted }), ..op.clone() }.into()
                }
                // Without a shared expert there is nothing to split off: the whole op follows its weights to the host.
                Some((op @ Experts { shared: Some(shared), .. }, _, Home::Host)) => {
                    self.scope(&node.scope);
                    self.split_off_shared(op, *shared).into()
                }
                _ => node.op.clone(),
            };
            self.nodes.push(Node { op, ..node.clone() });
        }
    }

    /// Adds ops that predict the next MoE layer's choices, so that its experts can be read ahead. The residual changes
    /// little from one layer to the next, so that layer's router mostly chooses from `x` what it will choose later.
    fn prefetch(
        &mut self,
        x: Value,
        pool: usize,
        later: &[Node],
        resources: &Resources,
    ) -> Option<(usize, Value)> {
        let (experts, next, home) = later.iter().find_map(|node| experts_of(node, resources))?;
        let producer =
            |value: Value| later.iter().find(|node| node.results.contains(&value)).map(|node| &node.op);
        let Op::Route(route) = producer(experts.choices)? else { return None };
        let Op::Project(router) = producer(route.logits)? else { return None };
        let is_useful = matches!(home, Home::Slots(_))
            && resources.device_of_pool(next) == resources.device_of_pool(pool)
            && !matches!(route.selection, Selection::Hashed(_));
        is_useful.then(|| {
            let logits = self.project_exactly(x, router.matrices[0]);
            let [choices, _] = self.add(Route { logits, ..route.clone() });
            (next, choices)
        })
    }

    /// Runs only the routed experts on the host. Every row reads the shared expert, so it stays on its layer's device.
    fn split_off_shared(&mut self, op: &Experts, Mlp { gate, up, down, limit }: Mlp) -> Join {
        let [hidden] = self.add(SwiGlu { x: op.x, gate, up, limit });
        let shared = self.project(hidden, down);
        let [routed] = self.add(Experts { shared: None, ..op.clone() });
        Join { parts: routed.split(op.x.width).chain([shared]).collect(), width: op.x.width, addend: None }
    }
}

/// If the node runs experts of an expert pool: its op, the pool, and where the pool is kept.
fn experts_of<'a>(node: &'a Node, resources: &Resources) -> Option<(&'a Experts, usize, Home)> {
    let Op::Experts(op) = &node.op else { return None };
    resources.pool_of(op.routed.gate).map(|pool| (op, pool, resources.placement().home(pool)))
}
