//! Finds the barriers of a module, and the uses of workgroup memory that Metal's compiler may get wrong.
//! `wgsl/lib/barrier.wgsl` describes the hazard and the safe pattern.

use minke_wgsl::SHMEM;
use naga::{AddressSpace, Barrier, Block, Handle, Module, Span, Statement, Type, TypeInner};

/// The name of the barrier function that `wgsl/lib/barrier.wgsl` defines.
const FENCED_BARRIER: &str = "barrier";

/// One barrier statement.
pub(crate) struct Site<'a> {
    /// The memory that it orders.
    pub orders: Barrier,
    function: Option<&'a str>,
    span: Span,
}

/// Every barrier of a module, including those in functions that are never called.
pub(crate) fn sites(module: &Module) -> Vec<Site<'_>> {
    let functions = module.functions.iter().map(|(_, function)| function);
    let mut sites = Vec::new();
    for function in functions.chain(module.entry_points.iter().map(|entry| &entry.function)) {
        collect(&function.body, function.name.as_deref(), &mut sites);
    }
    sites
}

fn collect<'a>(block: &Block, function: Option<&'a str>, sites: &mut Vec<Site<'a>>) {
    for (statement, &span) in block.span_iter() {
        let children = match statement {
            Statement::Block(body) => vec![body],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Loop { body, continuing, .. } => vec![body, continuing],
            Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
            &Statement::ControlBarrier(orders) | &Statement::MemoryBarrier(orders) => {
                sites.push(Site { orders, function, span });
                continue;
            }
            Statement::WorkGroupUniformLoad { .. } => {
                sites.push(Site { orders: Barrier::WORK_GROUP, function, span });
                continue;
            }
            _ => continue,
        };
        for child in children {
            collect(child, function, sites);
        }
    }
}

/// The first place where a barrier is relied on to order workgroup memory without a fence, with a message that says how to
/// fix it.
pub(crate) fn hazard(module: &Module) -> Option<(Span, String)> {
    let mut barriers = sites(module);
    barriers.retain(|site| site.orders.intersects(Barrier::WORK_GROUP | Barrier::SUB_GROUP));
    // Atomics stay in order by themselves.
    let plain = Vec::from_iter(module.global_variables.iter().filter(|(_, variable)| {
        variable.space == AddressSpace::WorkGroup && !is_all_atomic(module, variable.ty)
    }));
    if barriers.is_empty() || plain.is_empty() {
        return None;
    }
    if let Some((handle, variable)) =
        plain.iter().find(|(_, variable)| variable.name.as_deref() != Some(SHMEM))
    {
        let name = variable.name.as_deref().unwrap_or_default();
        let what = format!(
            "Metal's compiler may move accesses to the workgroup variable `{name}` across a barrier \
             (declare it with #shared, and use it as {SHMEM}.{name})"
        );
        return Some((module.global_variables.get_span(*handle), what));
    }
    let bare = barriers.iter().find(|site| site.function != Some(FENCED_BARRIER))?;
    let what = format!(
        "Metal's compiler may move accesses to workgroup memory across this barrier \
         (call {FENCED_BARRIER}() from lib/barrier.wgsl in its place)"
    );
    Some((bare.span, what))
}

fn is_all_atomic(module: &Module, ty: Handle<Type>) -> bool {
    match &module.types[ty].inner {
        TypeInner::Atomic(_) => true,
        TypeInner::Array { base, .. } => is_all_atomic(module, *base),
        TypeInner::Struct { members, .. } => members.iter().all(|member| is_all_atomic(module, member.ty)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    fn hazard(declarations: &str, body: &str) -> Option<String> {
        let source = format!(
            "fn barrier() {{ workgroupBarrier(); }} {declarations} @compute @workgroup_size(2) fn main() {{ {body} }}"
        );
        super::hazard(&naga::front::wgsl::parse_str(&source).unwrap()).map(|(_, what)| what)
    }

    #[test]
    fn only_shmem_under_the_fenced_barrier_and_atomics_are_safe() {
        let shmem = "struct Shmem { a: u32 } var<workgroup> shmem: Shmem;";
        assert_eq!(hazard(shmem, "shmem.a = 1u; barrier();"), None);
        assert_eq!(hazard("var<workgroup> n: array<atomic<u32>, 2>;", "workgroupBarrier();"), None);
        assert!(hazard("var<workgroup> a: u32;", "a = 1u; barrier();").unwrap().contains("variable `a`"));
        for bare in ["workgroupBarrier();", "subgroupBarrier();", "_ = workgroupUniformLoad(&shmem.a);"] {
            let nested = format!("for (var i = 0u; i < 2u; i++) {{ if i == 0u {{ {bare} }} }}");
            assert!(hazard(shmem, &nested).unwrap().contains("call barrier()"), "{bare}");
        }
    }
}
