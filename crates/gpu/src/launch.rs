//! A dispatch as plain data: a kernel, its arguments by name, and a grid that follows each step's rows.

use std::sync::Arc;

use minke_graph::{Cache, Constant, Storage};

use crate::Kernel;
use crate::banks::Banks;
use crate::block::{Live, Span};

/// What a binding refers to.
#[derive(Clone, Debug)]
pub(crate) enum Resource {
    Slot(usize),
    Window(usize),
    Constant(usize),
    /// A cache, and one of its banks.
    Cache(usize, usize),
    /// Words that belong to this launch alone.
    Table(Vec<u32>),
    Block,
    Ticks,
}

/// Rows in a slot: where the first starts and how far apart they are, in words.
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
    /// One for each row.
    Rows(Span),
    /// One for each so many rows.
    RowGroups(Span, usize),
    /// One for each of every output row's `k` choices.
    Choices {
        k: usize,
    },
    /// Those, and one for each so many `rows`.
    ChoicesAndGroups {
        k: usize,
        rows: usize,
    },
    /// An upper bound on the batches that the prompt rows' choices are cut into.
    Batches(Batching),
    /// One for each `tile` of the entries from `first` on that any row sees, up to `count`.
    Entries {
        ratio: usize,
        first: usize,
        count: usize,
        tile: usize,
    },
}

/// Rows choose `k` of `experts` each, and an expert's choices are cut into batches of `rows`.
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
            Self::Choices { k } => live.rows(Span::Decode) * k,
            Self::ChoicesAndGroups { k, rows } => {
                live.rows(Span::Decode) * k + live.rows(Span::Decode).div_ceil(rows)
            }
            Self::Batches(batching) => batching.max_batches(live.rows(Span::Prefill)),
            Self::Entries { ratio, first, count, tile } => {
                (live.depth / ratio).saturating_sub(first).min(count).div_ceil(tile)
            }
        };
        groups as u32
    }
}

/// Weights that a launch passes over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reads {
    pub bytes: u64,
    pub times: Extent,
    /// How many different ones there are to read, unless they are dense.
    pub experts: Option<usize>,
}

impl Reads {
    /// The bytes in a step, and the same with each counted once.
    pub fn resolve(&self, live: &Live) -> [u64; 2] {
        let times = u64::from(self.times.resolve(live));
        [self.bytes * times, self.bytes * times.min(self.experts.unwrap_or(1) as u64)]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [Extent; 2],
    pub reads: Vec<Reads>,
    /// Its op's place among the nodes of the submission.
    pub node: Option<usize>,
    banks: usize,
    bindings: Vec<(String, Resource)>,
    params: Vec<(&'static str, Vec<u32>)>,
}

impl Launch {
    /// One workgroup, and no arguments yet.
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            kernel,
            grid: [Extent::Fixed(1); 2],
            reads: Vec::new(),
            node: None,
            banks: 0,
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

    fn words(&mut self, name: &'static str, words: &[usize]) -> &mut Self {
        self.params.push((
            name,
            words.iter().map(|&word| word.try_into().expect("a parameter fits 32 bits")).collect(),
        ));
        self
    }

    pub fn number(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.words(name, &[value])
    }

    pub fn float(&mut self, name: &'static str, value: f32) -> &mut Self {
        self.number(name, value.to_bits() as usize)
    }

    /// Sets the binding and the `View` parameter of this name.
    pub fn view(&mut self, name: &'static str, view: View) -> &mut Self {
        self.bind(name, Resource::Slot(view.slot)).words(name, &[view.start, view.stride])
    }

    /// Sets the `Cache` parameter of this name.
    pub fn layout(&mut self, name: &'static str, cache: Cache, banks: &Banks) -> &mut Self {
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

    /// The same, and binds the cache's banks as the next ones.
    pub fn cache(&mut self, name: &'static str, cache: Cache, banks: &Banks) -> &mut Self {
        for bank in 0..banks.sizes(cache).len() {
            self.bind(format!("bank{}", self.banks), Resource::Cache(cache.id, bank)).banks += 1;
        }
        self.layout(name, cache, banks)
    }

    pub fn constant(&mut self, name: &'static str, constant: Constant) -> &mut Self {
        self.bind(name, Resource::Constant(constant.id))
    }

    /// What each of the kernel's bindings gets, in its order. Panics if kernel and host disagree on a name.
    pub fn arguments(&self) -> Vec<Resource> {
        let (kernel, mut given) = (&self.kernel, self.bindings.clone());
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
        for (name, offset, _) in &kernel.params {
            let found = self.params.iter().find(|(given, _)| given == name);
            let (_, words) = found.unwrap_or_else(|| panic!("{} needs p.{name}", kernel.name()));
            packed[offset / 4..][..words.len()].copy_from_slice(words);
        }
        packed
    }
}
