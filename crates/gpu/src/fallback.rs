//! Replaces a kernel variant that does not compile with the kernel's next one.

use minke_wgsl::Pin;

use crate::{CompileError, Pins, Shaders};

/// The variants that have failed to compile on a device, and those that run in their place.
#[derive(Clone, Default)]
pub(crate) struct Fallbacks {
    failed: Vec<(Pin, CompileError)>,
    /// The replacements. They override the pins in the options.
    pub pins: Pins,
}

impl Fallbacks {
    /// Gives up the variant that `shaders` chose, for the next one that has not failed. If the kernel has none left, the error
    /// is that of its first variant.
    pub fn replace(&mut self, shaders: &Shaders, error: CompileError) -> Result<(), CompileError> {
        let kernel = error.kernel.clone();
        let mut pins = shaders.preferences(&kernel).unwrap_or_default().into_iter().map(|(pin, _)| pin);
        self.failed.push((pins.next().unwrap_or_default(), error));
        let failed = || self.failed.iter().filter(|(_, error)| error.kernel == kernel);
        let Some(next) = pins.find(|pin| failed().all(|(known, _)| known != pin)) else {
            return Err(failed().next().expect("a variant has just failed").1.clone());
        };
        self.pins.insert(kernel, next);
        Ok(())
    }

    /// Logs a warning for each variant that has failed since `earlier`.
    pub fn warn(&self, earlier: &Self) {
        for (_, error) in &self.failed[earlier.failed.len()..] {
            tracing::warn!("cannot compile {error}; {} runs in its place", self.pins[&error.kernel]);
        }
    }
}
