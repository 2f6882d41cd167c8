//! A dispatch as plain data: a kernel, its arguments by name, and a grid that follows each step's rows.

use std::sync::Arc;

use minke_graph::{Cache, Constant, Storage};

use crate::Kernel;
use crate::banks::Banks;
use crate::block::{Live, RowSpan};
use crate::kernel::Param;

/// What a binding refers to.
#[derive(Clone, Debug)]
pub(crate) enum Resource {
    /// A scratch slot.
    Slot(usize),
    /// A weight window.
    Window(usize),
    Constant(usize),
    /// The id of one layer's KV cache, and the index of one of its banks.
    Cache(usize, usize),
    /// Constant words that belong to this launch alone: its parameters, or its table of weights.
    Table(Vec<u32>),
    /// The step's parameter block.
    Block,
    /// The counter that shows that a submission has run.
    Ticks,
}

/// A value's rows in a scratch slot: where the first starts and how far apart they are, in 32-bit words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub slot: usize,
    pub start: usize,
    pub stride: usize,
}

/// The number of workgroups along one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    Fixed(usize),
    /// One workgroup for each row.
    Rows(RowSpan),
    /// One workgroup for each group of this many rows.
    RowGroups(RowSpan, usize),
    /// One workgroup for each of the `k` experts that each decode row is routed to.
    Choices {
        k: usize,
    },
    /// One workgroup for each of the `k` routed experts of each decode row, and for the shared expert one for each group of
    /// `rows` decode rows.
    ChoicesAndGroups {
        k: usize,
        rows: usize,
    },
    /// One workgroup for each batch of the grouped GEMM over the prefill rows' experts, or rather an upper bound on them.
    Batches(Batching),
    /// One workgroup for each `tile` of the compressed entries that any row sees, from entry `first` on and at most `count`.
    /// An entry stands for `ratio` tokens.
    Entries {
        ratio: usize,
        first: usize,
        count: usize,
        tile: usize,
    },
}

/// The shape of a grouped GEMM for MoE prefill: each row is routed to `k` of `experts`, and the rows of one expert are cut
/// into batches of `rows`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub k: usize,
    pub experts: usize,
    pub rows: usize,
}

impl Batching {
    /// Each chosen expert has at most one batch that is not full.
    pub fn max_batches(self, rows: usize) -> usize {
        let choices = rows * self.k;
        choices.min(choices / self.rows + self.experts)
    }
}

impl Extent {
    pub fn resolve(self, live: &Live) -> u32 {
        let groups = match self {
            Self::Fixed(groups) => groups,
            Self::Rows(span) => live.rows(span),
            Self::RowGroups(span, rows) => live.rows(span).div_ceil(rows),
            Self::Choices { k } => live.rows(RowSpan::Decode) * k,
            Self::ChoicesAndGroups { k, rows } => {
                live.rows(RowSpan::Decode) * k + live.rows(RowSpan::Decode).div_ceil(rows)
            }
            Self::Batches(batching) => batching.max_batches(live.rows(RowSpan::Prefill)),
            Self::Entries { ratio, first, count, tile } => {
                (live.depth / ratio).saturating_sub(first).min(count).div_ceil(tile)
            }
        };
        groups as u32
    }
}

/// The weights that a launch reads, for counters and profiles.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reads {
    /// The size of the dense matrices, or of one expert's.
    pub bytes: u64,
    /// How often a step reads them.
    pub times: Extent,
    /// The number of different experts that could be read; `None` for dense weights.
    pub experts: Option<usize>,
}

impl Reads {
    /// Bytes read in a step, each as often as it is read.
    pub fn total_bytes(&self, live: &Live) -> u64 {
        self.bytes * u64::from(self.times.resolve(live))
    }

    /// Bytes read in a step, each counted once. For experts it is an upper bound.
    pub fn distinct_bytes(&self, live: &Live) -> u64 {
        self.bytes * u64::from(self.times.resolve(live)).min(self.experts.unwrap_or(1) as u64)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [Extent; 2],
    pub reads: Vec<Reads>,
    /// The index of its op among the nodes of the submission.
    pub node: Option<usize>,
    /// The number of KV cache banks bound so far.
    bound_banks: usize,
    bindings: Vec<(String, Resource)>,
    params: Vec<(String, Vec<u32>)>,
}

impl Launch {
    /// A launch of one workgroup, with no arguments yet.
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            kernel,
            grid: [Extent::Fixed(1); 2],
            reads: Vec::new(),
            node: None,
            bound_banks: 0,
            bindings: Vec::new(),
            params: Vec::new(),
        }
    }

    pub fn grid(&mut self, x: Extent, y: Extent) -> &mut Self {
        self.grid = [x, y];
        self
    }

    pub fn reads(&mut self, bytes: u64, times: Extent, experts: Option<usize>) -> &mut Self {
        self.reads.push(Reads { bytes, times, experts });
        self
    }

    /// Enough workgroups to cover `width`, at the kernel's `TILE` each.
    pub fn tiles(&self, width: usize) -> Extent {
        Extent::Fixed(width.div_ceil(self.kernel.number("TILE")))
    }

    pub fn bind(&mut self, name: impl Into<String>, resource: Resource) -> &mut Self {
        self.bindings.push((name.into(), resource));
        self
    }

    fn words(&mut self, name: &str, words: &[usize]) -> &mut Self {
        let words = words.iter().map(|&word| word.try_into().expect("a parameter fits 32 bits"));
        self.params.push((name.to_owned(), words.collect()));
        self
    }

    pub fn number(&mut self, name: &str, value: usize) -> &mut Self {
        self.words(name, &[value])
    }

    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.number(name, value.to_bits() as usize)
    }

    /// Sets the binding and the `View` parameter of this name.
    pub fn view(&mut self, name: &str, view: View) -> &mut Self {
        self.bind(name, Resource::Slot(view.slot)).view_param(name, view)
    }

    /// Sets only the `View` parameter of this name, for rows in a scratch slot that is bound already.
    pub fn view_param(&mut self, name: &str, view: View) -> &mut Self {
        self.words(name, &[view.start, view.stride])
    }

    /// Sets the `Cache` parameter of this name, which describes a KV cache's layout: see `wgsl/lib/cache.wgsl`.
    pub fn layout(&mut self, name: &str, cache: Cache, banks: &Banks) -> &mut Self {
        let elements = match cache.storage(&banks.capacity) {
            Storage::F32 | Storage::F16 => cache.width / 4,
            packed => packed.bytes(cache.width) / 4,
        };
        self.words(
            name,
            &[
                cache.unit_rows(&banks.capacity),
                elements,
                cache.ratio(),
                cache.span().unwrap_or(banks.pages(cache)),
            ],
        )
    }

    /// Sets the `Cache` parameter of this name, and binds the cache's banks to the next free `bankN` bindings.
    pub fn cache(&mut self, name: &str, cache: Cache, banks: &Banks) -> &mut Self {
        for bank in 0..banks.sizes(cache).len() {
            self.bind(format!("bank{}", self.bound_banks), Resource::Cache(cache.id, bank));
            self.bound_banks += 1;
        }
        self.layout(name, cache, banks)
    }

    pub fn constant(&mut self, name: &str, constant: Constant) -> &mut Self {
        self.bind(name, Resource::Constant(constant.id))
    }

    /// What each of the kernel's bindings gets, in its order. Panics if kernel and host disagree on a name.
    pub fn arguments(&self) -> Vec<Resource> {
        let kernel = &self.kernel;
        let mut given = self.bindings.clone();
        let arguments = kernel.bindings.iter().map(|binding| match binding.name.as_str() {
            "p" => Resource::Table(self.packed_params()),
            "block" | "counts" => Resource::Block,
            name => {
                let found = given.iter().position(|(given, _)| given == name);
                given.swap_remove(found.unwrap_or_else(|| panic!("{} needs {name}", kernel.name()))).1
            }
        });
        let arguments = arguments.collect();
        assert!(given.is_empty(), "{} does not bind {}", kernel.name(), given[0].0);
        arguments
    }

    fn packed_params(&self) -> Vec<u32> {
        let kernel = &self.kernel;
        assert_eq!(self.params.len(), kernel.params.len(), "{} takes {:?}", kernel.name(), kernel.params);
        let mut packed = vec![0; kernel.params_bytes / 4];
        for Param { name, offset, .. } in &kernel.params {
            let found = self.params.iter().find(|(given, _)| given == name);
            let (_, words) = found.unwrap_or_else(|| panic!("{} needs p.{name}", kernel.name()));
            packed[offset / 4..][..words.len()].copy_from_slice(words);
        }
        packed
    }
}
