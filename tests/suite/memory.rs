//! The memory plan, and weights that the GPU imports from the mapped file without a copy.

use minke_gpu::Stress;
use minke_testing::{Driver, WGPU, bits, engine, random_tokens, rewrite_header, scratch, settings, synth};

use crate::common::json::number;
use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]): the_plan_is_what_gets_allocated);
    tests!(suite.add([Need::Import]): importing_changes_no_bit, a_faulty_import_falls_back_to_copying);
}

/// The benchmark runs whole prefill chunks, at the greatest context depth of the plan.
fn the_plan_is_what_gets_allocated() {
    let folder = scratch();
    let model = synth(folder.path(), "--experts 64");
    for options in ["", "--copy-weights"] {
        let report = minke(&format!("bench -d 600 -p 256 --chunk 256 -n 1 -r 1 --backend wgpu {options}"))
            .model(&model)
            .json();
        let used = number(&report, "allocated_bytes") + number(&report, "imported_bytes");
        assert!((0.95..1.05).contains(&(used as f64 / number(&report, "planned_bytes") as f64)), "{report}");
        assert!(options.is_empty() || report["imported_bytes"] == 0);
    }
}

/// The logits, and the share of the weights that was imported.
fn run(model: &std::path::Path, stress: Stress) -> (Vec<u32>, f64) {
    let mut engine = engine(model, [WGPU.open_under(stress)], &settings(|_| {}));
    let weights = number(&minke("inspect --backend cpu").model(model).json(), "weight_bytes");
    (bits(&engine.logits(&random_tokens(0, 7), 5)), engine.counters().imported_bytes as f64 / weights as f64)
}

fn importing_changes_no_bit() {
    // Of a file at odd offsets, only the experts are imported.
    for (recipe, skew, share) in
        [("q2", None, 0.95..1.1), ("official", Some(8), 0.4..1.1), ("mlx-2bit-dq", Some(3), 0.4..1.1)]
    {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--recipe {recipe}"));
        if let Some(skew) = skew {
            rewrite_header(&model.join("model.safetensors"), skew, |_| {});
        }
        let copied = run(&model, Stress { shuffle: Some(1), ..Stress::default() });
        let whole = run(&model, Stress::default());
        assert!(copied.1 == 0.0 && share.contains(&whole.1), "{recipe}: {}", whole.1);
        assert!(whole.0 == copied.0, "{recipe}");
        // More weight windows mean other kernels to compile, so only the least aligned file gets them.
        if skew == Some(3) {
            assert!(run(&model, Stress { window_bytes: Some(256 << 10), ..Stress::default() }).0 == copied.0);
        }
    }
}

fn a_faulty_import_falls_back_to_copying() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    assert!(
        run(&model, Stress { blank_imports: true, ..Stress::default() })
            == (run(&model, Stress::default()).0, 0.0)
    );
}
