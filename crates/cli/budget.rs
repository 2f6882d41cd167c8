//! How much memory a model may take, and what to tell a user whose model takes more.

use minke_engine::MemoryPlan;
use minke_graph::DeviceMemory;

use crate::host::Host;

/// What macOS should keep for itself when the GPU's share is raised.
const MACOS_RESERVE: u64 = 6 << 30;

/// Bytes as people read them, in the decimal units that file sizes come in.
pub(crate) fn size(bytes: u64) -> String {
    match bytes as f64 {
        bytes if bytes >= 1e9 => format!("{:.2} GB", bytes / 1e9),
        bytes if bytes >= 1e6 => format!("{:.1} MB", bytes / 1e6),
        bytes if bytes >= 1e3 => format!("{:.1} kB", bytes / 1e3),
        bytes => format!("{bytes} B"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
enum Source {
    Option,
    System,
    Container,
    Device,
    WorkingSet,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Budget {
    pub bytes: u64,
    /// What other processes leave, where that is known.
    pub free: Option<u64>,
    source: Source,
    /// The system's memory.
    installed: u64,
}

impl Budget {
    pub fn new(asked: Option<u64>, device: DeviceMemory, host: Option<Host>) -> Self {
        let (installed, free) = (host.map_or(u64::MAX, |host| host.total), host.map(|host| host.free));
        let (bytes, source, free) = match device {
            // A card does not swap, so only what is free counts.
            DeviceMemory::Dedicated { total, free } => (free.unwrap_or(total), Source::Device, free),
            DeviceMemory::WorkingSet(bytes) => (bytes, Source::WorkingSet, free),
            DeviceMemory::Shared(bytes) if bytes < installed => (bytes, Source::Device, free),
            _ if host.is_some_and(|host| host.contained) => (installed, Source::Container, free),
            _ => (installed, Source::System, free),
        };
        asked.map_or(Self { bytes, free, source, installed }, |bytes| Self {
            bytes,
            free,
            source: Source::Option,
            installed,
        })
    }

    pub fn is_asked(&self) -> bool {
        self.source == Source::Option
    }

    /// For one of so many devices that draw on the same memory.
    pub fn share(&mut self, devices: usize) {
        self.free = self.free.map(|free| free / devices as u64);
        self.bytes /= if self.is_asked() { 1 } else { devices as u64 };
    }

    /// Where it comes from.
    pub fn source(&self) -> &'static str {
        match self.source {
            Source::Option => "--memory",
            Source::System => "the system's memory",
            Source::Container => "the container's limit",
            Source::Device => "what the GPU has free",
            Source::WorkingSet => "Metal's recommended working set",
        }
    }

    /// Why a plan does not fit, and what would. `wished` has a context worth having, and `lesser` fits as it is.
    pub fn refusal(&self, plan: &MemoryPlan, wished: &MemoryPlan, lesser: Option<MemoryPlan>) -> String {
        let lower = lesser.map(|lesser| match lesser.chunk < plan.chunk.min(lesser.context) {
            true => format!("pass --ctx-size {} --chunk {}", lesser.context, lesser.chunk),
            false => format!("pass --ctx-size {}", lesser.context),
        });
        if let Some(lower) = lower.as_ref().filter(|_| !plan.binds) {
            return format!(
                "a layer's cache for {} tokens is more than the device can bind; {lower}",
                plan.context
            );
        }
        let suits_cpu = self.source == Source::Device && plan.least_budget() <= self.installed;
        let raise = self.raise([wished, plan]).or(suits_cpu.then(|| "pass --backend cpu".to_owned()));
        let blind = (plan.vision > 0).then(|| "pass --no-mmproj to do without images".to_owned());
        let smaller = lesser.is_none().then(|| {
            let room = (plan.budget - plan.headroom)
                .saturating_sub(plan.vision + plan.scratch + plan.cache + plan.checkpoints);
            if room == 0 || plan.experts > 0 {
                "use a smaller model".to_owned()
            } else {
                format!("use a file of at most {}", size(room))
            }
        });
        format!(
            "the model needs {}, {} for checkpoints and {} of headroom, but the budget is {} ({}); {}",
            spending(plan),
            size(plan.checkpoints),
            size(plan.headroom),
            size(plan.budget),
            self.source(),
            [lower, raise, blind, smaller].into_iter().flatten().collect::<Vec<_>>().join(", or "),
        )
    }

    /// How to make room for the first of these plans for which there is a way.
    pub fn raise(&self, plans: [&MemoryPlan; 2]) -> Option<String> {
        plans.into_iter().map(MemoryPlan::least_budget).find_map(|least| match self.source {
            Source::Option => Some(format!("raise --memory to {}MB", least.div_ceil(1_000_000))),
            Source::Container => {
                Some(format!("give the container {}", size(least.next_multiple_of(10_000_000))))
            }
            Source::WorkingSet if least + MACOS_RESERVE <= self.installed => Some(format!(
                "raise the budget with `sudo sysctl iogpu.wired_limit_mb={}`",
                least.div_ceil(1 << 20)
            )),
            _ => None,
        })
    }

    /// For a plan that fits the budget, but not what is left of it.
    pub fn warning(&self, plan: &MemoryPlan) -> Option<String> {
        let (free, needed) = (size(self.free.filter(|&free| free < plan.total())?), size(plan.total()));
        let option = if plan.experts > 0 { "--expert-cache" } else { "--ctx-size" };
        Some(format!(
            "only {free} of the {needed} needed is free; close other programs or lower {option}, or expect swapping"
        ))
    }
}

/// A plan's total and its parts.
pub(crate) fn spending(plan: &MemoryPlan) -> String {
    let [total, weights, scratch, cache] = [plan.total(), plan.weights, plan.scratch, plan.cache].map(size);
    let [experts, vision] = [("streamed experts", plan.experts), ("vision", plan.vision)]
        .map(|(name, bytes)| if bytes > 0 { format!(", {name} {}", size(bytes)) } else { String::new() });
    format!(
        "{total} (weights {weights}{experts}{vision}, scratch {scratch}, cache {cache} for {} tokens)",
        plan.context
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// ds4's 2-bit file.
    fn plan(budget: &Budget) -> MemoryPlan {
        let (weights, scratch, cache) = (86_720_000_000, 400_000_000, 100_000_000);
        MemoryPlan {
            experts: 0,
            vision: 0,
            budget: budget.bytes,
            headroom: 3_000_000_000,
            weights,
            scratch,
            cache,
            checkpoints: 0,
            context: 4096,
            chunk: 512,
            binds: true,
        }
    }

    fn host(total: u64, free: u64, contained: bool) -> Option<Host> {
        Some(Host { total: total * GIB, free: free * GIB, contained })
    }

    #[test]
    fn the_wired_limit_is_named_only_where_raising_it_helps() {
        let refusal = |installed: u64| {
            let budget = Budget::new(
                None,
                DeviceMemory::WorkingSet(installed * GIB / 4 * 3),
                host(installed, 50, false),
            );
            budget.refusal(&plan(&budget), &MemoryPlan { cache: 1_100_000_000, ..plan(&budget) }, None)
        };
        assert!(refusal(96).contains("`sudo sysctl iogpu.wired_limit_mb=87948`"), "{}", refusal(96));
        assert!(refusal(91).contains("=86995`"), "only the short context leaves macOS its share");
        assert!(refusal(64).ends_with("working set); use a file of at most 48.04 GB"), "{}", refusal(64));
    }

    #[test]
    fn a_container_bounds_all_but_a_card() {
        let bytes = |device| Budget::new(None, device, host(8, 8, true)).bytes / GIB;
        let card = DeviceMemory::Dedicated { total: 24 * GIB, free: None };
        assert_eq!(
            [DeviceMemory::System, DeviceMemory::Shared(16 * GIB), DeviceMemory::Shared(4 * GIB), card]
                .map(bytes),
            [8, 8, 4, 24]
        );
    }

    #[test]
    fn memory_that_others_hold_brings_a_warning() {
        let warning = |free| {
            let budget = Budget::new(None, DeviceMemory::System, host(128, free, false));
            budget.warning(&plan(&budget))
        };
        assert!(warning(60).unwrap().starts_with("only 64.42 GB of the 87.22 GB needed is free"));
        assert_eq!(warning(100), None);
    }
}
