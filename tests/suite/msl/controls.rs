//! Negative controls: faults that lavapipe lets through, or that only Metal's compiler brings out, must be caught here.

use minke_gpu::{Kernels, Options, Stress};
use minke_lab::Case;
use minke_msl::Matrices;
use minke_testing::shaders::library_with;

use super::adapter;
use crate::Suite;
use crate::support::Need;

/// A fault that is planted in one variant, and a case that launches the variant.
pub struct Control {
    pub name: &'static str,
    case: &'static str,
    variant: &'static str,
    /// Text that the resulting error must contain.
    symptom: &'static str,
    /// The edits that plant the fault: a WGSL file, its old text and the new text.
    edits: &'static [(&'static str, &'static str, &'static str)],
}

/// Barrier hazards. In each, some threads store to a workgroup variable that is declared apart from `shmem`, a barrier follows,
/// and all threads load the variable.
pub const HAZARDS: [Control; 3] = [
    Control {
        name: "hazard_in_top_k",
        case: "top_k/distinct",
        variant: "baseline",
        symptom: "a kernel wrote",
        edits: &[
            ("lib/select.wgsl", "#shared found: vec2u", "var<workgroup> found: vec2u;"),
            ("lib/select.wgsl", "shmem.found", "found"),
        ],
    },
    Control {
        name: "hazard_in_matrix_tiles",
        case: "project/halves",
        variant: "matrices",
        symptom: "the reference has",
        edits: &[
            ("lib/tiles_matrices.wgsl", "fn put_narrow(", "var<workgroup> live_rows: u32;\nfn put_narrow("),
            (
                "lib/tiles_matrices.wgsl",
                "thread: Thread) -> Sums {",
                "thread: Thread) -> Sums { if thread.index == 0u { live_rows = rows; } let live = workgroupUniformLoad(&live_rows);",
            ),
            ("lib/tiles_matrices.wgsl", "j < rows {", "j < live {"),
        ],
    },
    Control {
        name: "hazard_in_the_reduction",
        case: "sparse_attention/window",
        variant: "baseline",
        symptom: "the reference has",
        edits: &[
            (
                "lib/reduce.wgsl",
                "#shared partials: array<vec4f, 8>",
                "var<workgroup> partials: array<vec4f, 8>;",
            ),
            ("lib/reduce.wgsl", "shmem.partials", "partials"),
        ],
    },
];

/// Without the barrier that this removes, a fast simdgroup overwrites a tile that a slow one still reads.
const MISSING_BARRIER: Control = Control {
    name: "missing_barrier",
    case: "project/halves",
    variant: "matrices",
    symptom: "the reference has",
    edits: &[("lib/tiles_matrices.wgsl", "#end\n        barrier();", "#end")],
};

/// Reads past the end of a buffer. The value changes no result, so only AddressSanitizer can notice.
const READ_PAST_THE_END: Control = Control {
    name: "read_past_the_end",
    case: "gather/alone",
    variant: "baseline",
    symptom: "heap-buffer-overflow",
    edits: &[(
        "kernels/gather.wgsl",
        "if 4u * id.x >= p.width",
        "if bitcast<u32>(x[arrayLength(&x)].x) == 12345u || 4u * id.x >= p.width",
    )],
};

/// Reads past the end of a workgroup array. The address stays within `shmem`, so only the array's bounds check can notice.
const READ_PAST_AN_ARRAY: Control = Control {
    name: "read_past_a_workgroup_array",
    case: "route/learned",
    variant: "baseline",
    symptom: "out of bounds",
    edits: &[("lib/route.wgsl", "other < EXPERTS; other++", "other <= EXPERTS; other++")],
};

pub fn register(suite: &mut Suite) {
    for control in HAZARDS.into_iter().chain([MISSING_BARRIER, READ_PAST_THE_END, READ_PAST_AN_ARRAY]) {
        suite.add(format!("msl::controls/{}", control.name), &[Need::Clang], move || {
            let adapter = adapter(Matrices::Apple);
            let unbroken = Options { library: Default::default(), ..control.options() };
            control.case().check_with(&adapter, unbroken).unwrap();
            let fault = control.case().check_with(&adapter, control.options()).unwrap_err().to_string();
            assert!(fault.contains(control.symptom), "{fault}");
        });
    }
    suite.add("msl::controls/a_hazard_is_refused_before_it_runs", &[Need::Clang], || {
        let options = Options { stress: Stress::default(), ..HAZARDS[0].options() };
        let fault = HAZARDS[0].case().check_with(&adapter(Matrices::Apple), options).unwrap_err().to_string();
        assert!(fault.contains("lib/select.wgsl:") && fault.contains("declare it with #shared"), "{fault}");
    });
}

impl Control {
    pub fn case(&self) -> Case {
        minke_lab::cases(false).into_iter().find(|case| case.name() == self.case).unwrap()
    }

    pub fn options(&self) -> Options {
        Options {
            kernels: Kernels::Named(self.variant.to_owned()),
            library: library_with(self.edits),
            stress: Stress { allows_barrier_hazards: true, ..Stress::default() },
            ..Options::default()
        }
    }
}
