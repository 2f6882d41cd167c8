//! An open device. Every wgpu object is created here, and so counted here.

mod parallel;
mod pipelines;
mod transfer;

use std::collections::HashMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use minke_formats::Bytes;
use minke_graph::{Counters, DeviceInfo, Error, Excess, Result};
use minke_wgsl::Need;

pub(crate) use self::pipelines::{Failure, Pipeline};
pub(crate) use self::transfer::After;
use crate::adapter::{Adapter, feature};
use crate::banks::Banks;
use crate::native;
use crate::residents::Residency;
use crate::{Abilities, Options, Stress};

const IN_BROWSER: bool = cfg!(target_arch = "wasm32");

#[derive(Clone)]
pub(crate) struct Device {
    raw: wgpu::Device,
    backend: wgpu::Backend,
    pub queue: wgpu::Queue,
    pub info: DeviceInfo,
    pub abilities: Abilities,
    pub counters: Counters,
    /// The first error that wgpu reported. Later ones are only its consequences.
    fault: Arc<OnceLock<Fault>>,
    /// The staging buffer of downloads, and the buffer that their serial numbers are copied from. Made at the first
    /// download.
    transfer: Option<[wgpu::Buffer; 2]>,
    /// The pipeline cache: one map without bounds checks, and one with them. The key is the source, so defines that a kernel
    /// ignores make no second pipeline.
    pipelines: Arc<Mutex<[HashMap<String, Pipeline>; 2]>>,
    /// Whether it was opened with [`Options::robust_access`].
    is_robust: bool,
    /// The fault injection of the options that opened the device.
    stress: Stress,
    /// The files under imported buffers. As the last field, they are unmapped once the device is gone.
    imported: Arc<Mutex<Vec<Bytes>>>,
}

enum Fault {
    OutOfMemory,
    /// The device was lost, during a call to wgpu on `thread`.
    Lost {
        why: String,
        thread: ThreadId,
    },
    Other(String),
}

impl Device {
    #[allow(unsafe_code)]
    pub async fn open(adapter: &Adapter, options: &Options) -> Result<Self> {
        // What no kernel uses is not asked for: a feature can change how a driver compiles.
        let shaders = adapter.shaders(options);
        let default_limits = options.default_limits;
        let mut abilities = shaders.abilities().clone();
        abilities.has.retain(|&need| options.every_feature || need == Need::Subgroups || shaders.need(need));
        let mut features =
            abilities.has.iter().copied().map(feature).fold(wgpu::Features::empty(), wgpu::Features::union);
        if !default_limits && (options.every_feature || options.probe.is_some()) {
            features |= adapter.raw.features()
                & (wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES);
        }
        let has_matrices = abilities.has.iter().any(Need::is_matrices);
        if adapter.takes_spirv() && !default_limits {
            features |= wgpu::Features::PASSTHROUGH_SHADERS;
        }
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: abilities.limits.clone(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            experimental_features: match has_matrices {
                // SAFETY: the one experimental feature is cooperative matrices, whose kernels are checked against the CPU's
                // reference implementations.
                true => unsafe { wgpu::ExperimentalFeatures::enabled() },
                false => wgpu::ExperimentalFeatures::disabled(),
            },
            ..Default::default()
        };
        let open_natively = || native::open(&adapter.raw, &descriptor, options.robust_access);
        let (raw, queue) = match (!default_limits).then(open_natively).flatten() {
            Some(opened) => opened,
            None => adapter
                .raw
                .request_device(&descriptor)
                .await
                .map_err(|error| failure(&adapter.name(), &error.to_string()))?,
        };

        let fault = Arc::new(OnceLock::new());
        let on_error = fault.clone();
        let on_loss = fault.clone();
        raw.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => Fault::OutOfMemory,
                other => Fault::Other(other.to_string()),
            });
        }));
        raw.set_device_lost_callback(move |_, why| {
            on_loss.get_or_init(|| Fault::Lost { why, thread: thread::current().id() });
        });
        let info = DeviceInfo {
            name: adapter.name(),
            kind: adapter.kind(),
            max_block_bytes: abilities.binding_bytes(),
            max_pool_bytes: Banks::max_pool_bytes(&abilities),
            arithmetic: String::new(),
            memory: native::memory(&adapter.raw, &raw),
            notice: None,
        };
        Ok(Self {
            raw,
            backend: adapter.raw.get_info().backend,
            queue,
            info,
            abilities,
            counters: Counters::default(),
            fault,
            transfer: None,
            pipelines: Arc::default(),
            is_robust: options.robust_access,
            stress: options.stress,
            imported: Arc::default(),
        })
    }

    /// The same device and pipelines, with nothing counted yet.
    pub fn share(&self) -> Self {
        Self { counters: Counters::default(), transfer: None, ..self.clone() }
    }

    pub fn failed(&self, what: &str) -> Error {
        failure(&self.info.name, what)
    }

    /// Fails if wgpu has reported an error.
    pub fn check(&self) -> Result<()> {
        match self.fault.get() {
            None => Ok(()),
            Some(Fault::OutOfMemory) => Err(Error::OutOfMemory { device: self.info.name.clone() }),
            Some(Fault::Lost { why, .. }) => Err(self.failed(&format!("the device was lost ({why})"))),
            Some(Fault::Other(what)) => Err(self.failed(what)),
        }
    }

    /// Fails unless `bytes` fit one binding.
    pub fn check_binding(&self, what: &str, bytes: u64, excess: Excess) -> Result<()> {
        let limit = self.abilities.binding_bytes();
        let device = self.info.name.clone();
        if bytes <= limit {
            Ok(())
        } else {
            Err(Error::TooLarge { what: what.to_owned(), needs: bytes, limit, device, excess })
        }
    }

    /// Creates a buffer that counts towards the allocated bytes.
    pub fn buffer(&mut self, label: &str, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        self.counters.allocated_bytes += size;
        self.uncounted_buffer(label, size, usage)
    }

    /// Creates a buffer that is small, or dropped again at once. Like the driver's own buffers, it does not count towards
    /// the allocated bytes.
    pub fn uncounted_buffer(
        &mut self,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<wgpu::Buffer> {
        self.counters.objects += 1;
        let buffer = self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: false,
        });
        self.check().map(|()| buffer)
    }

    /// The page size in bytes that ranges for [`import`](Self::import) must be aligned to; `None` if the device cannot
    /// import.
    pub fn import_page(&self) -> Option<usize> {
        native::import_page(&self.raw)
    }

    /// A read-only buffer over whole pages of a mapped file; `None` if the driver declines.
    #[allow(unsafe_code)]
    pub fn import(&mut self, file: &Bytes, pages: Range<usize>) -> Option<wgpu::Buffer> {
        let page = self.import_page()?;
        let (_, whole) = file.mapping()?;
        assert!(whole.start == 0 && pages.end <= file.len().next_multiple_of(page));
        let start = NonNull::from(&file[pages.start..]).cast();
        assert!(start.addr().get().is_multiple_of(page) && pages.len().is_multiple_of(page));
        self.counters.objects += 1;
        self.imported.lock().unwrap_or_else(PoisonError::into_inner).push(file.clone());
        let size = pages.len() as u64;
        let usage = wgpu::BufferUsages::STORAGE;
        let descriptor =
            wgpu::BufferDescriptor { label: Some("mapped weights"), size, usage, mapped_at_creation: false };
        // SAFETY: these are whole pages of a mapping that `imported` keeps, and kernels bind weights only to read.
        unsafe { native::import(&self.raw, start, &descriptor) }
    }

    /// Keeps buffers in memory while the result lives, where the system would otherwise let go of them.
    pub fn keep_resident(&self, buffers: &[wgpu::Buffer]) -> Option<Residency> {
        Residency::hold(native::residency_set(&self.raw, buffers)?)
    }

    pub fn features(&self) -> wgpu::Features {
        self.raw.features()
    }

    pub fn timestamps(&mut self, count: u32) -> wgpu::QuerySet {
        self.counters.objects += 1;
        self.raw.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count,
        })
    }

    pub fn encoder(&self, label: &str) -> wgpu::CommandEncoder {
        self.raw.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some(label) })
    }

    /// Destroys the device, to inject a fault in tests.
    pub fn destroy(&self) {
        self.raw.destroy();
    }

    /// Destroys the device and records the loss at once, to inject a fault in tests. wgpu would report it only at the next
    /// poll.
    fn lose(&self, why: &str) {
        self.fault.get_or_init(|| Fault::Lost { why: why.to_owned(), thread: thread::current().id() });
        self.destroy();
    }
}

/// A device error on one line: wgpu's messages run over several.
pub(crate) fn failure(device: &str, what: &str) -> Error {
    Error::Failed { device: device.to_owned(), what: what.split_whitespace().collect::<Vec<_>>().join(" ") }
}
