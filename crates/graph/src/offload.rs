//! Rewrites the ops of experts that are not with their layers. No model knows of it.

use crate::ops::{Experts, Fetch, Join, Op, Route, Selection, SwiGlu};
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
                Some((op, _, Home::Host)) => {
                    self.scope(&node.scope);
                    self.take_apart(op).into()
                }
                _ => node.op.clone(),
            };
            self.nodes.push(Node { op, ..node.clone() });
        }
    }

    /// The streams change little from one layer to the next, so the next router mostly chooses from `x` what it will later.
    fn prefetch(
        &mut self,
        x: Value,
        pool: usize,
        later: &[Node],
        resources: &Resources,
    ) -> Option<(usize, Value)> {
        let (experts, next, home) = later.iter().find_map(|node| experts_of(node, resources))?;
        let maker =
            |value: Value| later.iter().find(|node| node.results.contains(&value)).map(|node| &node.op);
        let Op::Route(route) = maker(experts.choices)? else { return None };
        let Op::Project(router) = maker(route.logits)? else { return None };
        let is_of_use = matches!(home, Home::Slots(_))
            && resources.device_of_pool(next) == resources.device_of_pool(pool)
            && !matches!(route.selection, Selection::Hashed(_));
        is_of_use.then(|| {
            let logits = self.project_exactly(x, router.matrices[0]);
            let [choices, _] = self.add(Route { logits, ..route.clone() });
            (next, choices)
        })
    }

    /// Every row reads the shared expert, so it stays with its layer.
    fn take_apart(&mut self, op: &Experts) -> Join {
        let shared = op.shared.map(|own| {
            let [hidden] = self.add(SwiGlu { x: op.x, gate: own.gate, up: own.up, limit: own.limit });
            self.project(hidden, own.down)
        });
        let [routed] = self.add(Experts { shared: None, ..op.clone() });
        Join { parts: routed.split(op.x.width).chain(shared).collect(), width: op.x.width, addend: None }
    }
}

fn experts_of<'a>(node: &'a Node, resources: &Resources) -> Option<(&'a Experts, usize, Home)> {
    let Op::Experts(op) = &node.op else { return None };
    resources.pool_of(op.routed.gate).map(|pool| (op, pool, resources.placement().home(pool)))
}
