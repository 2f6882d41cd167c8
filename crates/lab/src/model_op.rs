//! The ops of the model that is being loaded, as the first-run check runs them.

use std::fmt;

use minke_graph::{CacheType, Precision};
use serde::{Deserialize, Serialize};

use crate::{Case, Workload};

/// Rows in a case. More than four, so that the mat-vecs for 8 rows run. The batch-invariance check then runs those for one row.
const ROWS: usize = 5;

/// One op, with the model's formats and head sizes, on seeded weights and inputs.
///
/// Its `Debug` text is part of a key in the stored device record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelOp {
    workload: Workload,
    precision: Precision,
    cache_type: CacheType,
    /// Whether its weights are decoded through subnormal F16 values, which a device may flush to zero.
    is_subnormal: bool,
}

impl ModelOp {
    /// One op for each distinct workload, shrunk. Each pair of op kind and weight formats gets one more, with subnormal weights.
    pub fn all(workloads: &[Workload], precision: Precision, cache_type: CacheType) -> Vec<Self> {
        // On a GPU the two are the same, so one check serves both.
        let precision = if precision == Precision::Int8 { Precision::Fast } else { precision };
        let mut all = Vec::<Self>::new();
        for workload in workloads.iter().map(Workload::shrunk) {
            if all.iter().any(|known| known.workload == workload) {
                continue;
            }
            let is_alike = |known: &Self| {
                known.workload.op() == workload.op() && known.workload.formats() == workload.formats()
            };
            if !workload.formats().is_empty() && !all.iter().any(is_alike) {
                // F16 operands would round such weights too coarsely to show anything.
                all.push(Self {
                    workload: workload.clone(),
                    precision: Precision::Exact,
                    cache_type,
                    is_subnormal: true,
                });
            }
            all.push(Self { workload, precision, cache_type, is_subnormal: false });
        }
        all
    }

    /// Whether the first-run check runs this op for `kernel`.
    pub(crate) fn launches(&self, kernel: &str) -> bool {
        let has_experts = self.workload.launches("experts_matmul");
        match kernel {
            // In prefill, the shared expert runs on the dense GEMM.
            "matmul" if has_experts => true,
            "experts_group" => has_experts && !self.is_subnormal,
            _ => self.workload.launches(kernel),
        }
    }

    pub(crate) fn case(&self, kernel: &str) -> Case {
        let is_subnormal = self.is_subnormal;
        let mut case = self.workload.with_rows(kernel, ROWS).at(self.precision).with_cache(self.cache_type);
        if self.cache_type == CacheType::Packed {
            case = case.packed(self.workload.packed_storage());
        }
        case.with_setup(move |setup| setup.subnormal_weights = is_subnormal)
    }
}

impl fmt::Display for ModelOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.workload, if self.is_subnormal { " with subnormal F16" } else { "" })
    }
}
