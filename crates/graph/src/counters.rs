macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Running totals of what a backend has done. Tests assert on these, never on time.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            fn zip(self, other: Self, f: fn(u64, u64) -> u64) -> Self {
                Self { $($name: f(self.$name, other.$name),)* }
            }
        }
    };
}

counters! {
    /// Kernels launched; on the CPU, ops run.
    dispatches,
    /// Command buffers submitted.
    submissions,
    /// Command buffers submitted that had been recorded while the step before ran.
    recorded_ahead,
    /// Times that the host waited for results.
    read_backs,
    /// Bytes that the host read back from a GPU.
    read_back_bytes,
    /// Buffers, bind groups and pipelines created.
    objects,
    /// Bytes of dense matrices that ops have read, counting every pass.
    dense_bytes,
    /// Bytes of memory that are allocated for the backend's lifetime.
    allocated_bytes,
    /// Bytes of mapped files that are used in place, without a copy.
    imported_bytes,
    /// Lookups in the expert cache: one for each streamed expert that an op needs, however many rows chose it.
    expert_uses,
    /// Lookups that found the expert in no expert slot.
    expert_misses,
    /// Expert cache misses for which a prefetch had already been requested.
    experts_foreseen,
    /// Bytes of experts that were read from files, mispredicted prefetches included.
    streamed_bytes,
    /// Bytes of activations and KV cache entries that went from one device to another.
    crossed_bytes,
    /// Bytes of messages to and from other processes.
    wire_bytes,
}

impl Counters {
    /// What has happened since an earlier reading.
    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |total, next| total.zip(next, u64::saturating_add))
    }
}
