//! The commands for work on kernels, and the check on a first run.

use std::collections::BTreeSet;

use minke_gpu::{Gpu, Options, Stress};
use minke_lab::{DeviceRecord, Sources};
use minke_testing::shaders::{DOT, Shaders, WRONG, edited};
use minke_testing::{
    Driver, Minke, adapter, engine, files_under, fixture, read_json, read_npy, read_safetensors, scratch,
    settings,
};
use minke_wgsl::Library;
use serde_json::{Value, json};

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        an_unedited_export_reports_no_change_and_a_new_variant_is_timed,
        doctor_and_a_first_run_give_up_a_wrong_variant,
        a_variant_that_depends_on_its_neighbours_fails,
        kernel_check_flags_a_barrier_that_is_unsafe_on_metal,
        kernel_compile_lists_each_pipeline_and_names_a_broken_one,
        without_a_batch_invariant_variant_only_a_correct_one_is_kept,
        a_tuning_is_stored_and_used_and_a_known_fault_is_avoided,
        a_profile_counts_what_a_step_does,
        a_trace_names_the_op_at_which_backends_diverge,
    );
}

/// A variant of the mat-vec in a file of its own.
fn planted(dot: &str) -> Shaders {
    let shaders = Shaders::new();
    let body = edited(DOT.0, DOT.1, dot);
    shaders
        .save("mine.wgsl", &format!("#variant mine of=matvec SHARED=0\n{body}#include \"lib/dense.wgsl\"\n"));
    shaders
}

/// What a command prints with `--json`, and whether it succeeds.
fn outcome(command: Minke) -> (Value, bool) {
    let output = command.arg("--json").output();
    let json = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (json, output.status.success())
}

/// The edited kernel computes the right values, and on Vulkan it may still be loaded.
fn kernel_check_flags_a_barrier_that_is_unsafe_on_metal() {
    let shaders = Shaders::new();
    let check = || shaders.with(minke("kernel check route -m synth:tiny:1 --kernel route=baseline"));
    let bare_variable =
        edited("lib/route.wgsl", "#shared chosen: array<u32, K>", "var<workgroup> chosen: array<u32, K>;");
    let edits = [
        (bare_variable.replace("shmem.chosen", "chosen"), "var<workgroup>", "declare it with #shared"),
        (
            edited("lib/route.wgsl", "    barrier();", "    workgroupBarrier();"),
            "workgroupBarrier",
            "call barrier()",
        ),
    ];
    for (text, culprit, advice) in edits {
        shaders.save("lib/route.wgsl", &text);
        let line = 1 + text.lines().position(|line| line.contains(culprit)).unwrap();
        let (report, succeeded) = outcome(check());
        let fault = report["checks"][0]["fault"].as_str().unwrap();
        assert!(
            !succeeded && fault.starts_with(&format!("lib/route.wgsl:{line}:")) && fault.contains(advice),
            "{fault}"
        );
    }
}

fn kernel_compile_lists_each_pipeline_and_names_a_broken_one() {
    let compile = || minke("kernel compile matvec -m synth:tiny:1 --formats q4_k");
    let report = compile().json();
    let has_q4_k = |pipeline: &&Value| pipeline["kinds"] == json!([["Q4_K"]]) && pipeline["error"].is_null();
    let rows =
        report["pipelines"].as_array().unwrap().iter().filter(has_q4_k).map(|pipeline| &pipeline["rows"]);
    assert_eq!(Vec::from_iter(rows), [1, 8], "{report}");

    let shaders = Shaders::new();
    shaders.edit(("formats/q4_k.wgsl", "let start"), "let let");
    shaders.with(compile()).fails("formats/q4_k.wgsl:", "");
}

fn an_unedited_export_reports_no_change_and_a_new_variant_is_timed() {
    let exported = Shaders::new();
    let bench = || minke("kernel bench matvec -m synth:tiny");
    minke("kernel export").arg(exported.path()).stdout();
    let text = exported.with(bench()).stdout();
    let is_unchanged = |line: &&str| line.contains("GB/s") && line.ends_with("of the ceiling, no change");
    assert_eq!(text.lines().take(3).filter(is_unchanged).count(), 3, "{text}");

    let mine = planted(&format!("{} // Mine.", DOT.1));
    assert!(mine.with(minke("kernel list")).stdout().contains("mine*"));
    let first = mine.with(bench()).json()["checks"][0].take();
    assert!(
        first["variant"] == "mine"
            && first["speed"]["ratio"].is_f64()
            && first["error"].as_f64().unwrap() < 2e-5,
        "{first}"
    );
    mine.save("typo.wgsl", "#variant other of=matvex\n");
    mine.with(minke("kernel list")).fails("typo.wgsl: nothing includes it", "correct it");
    minke("run Hi --kernel matvec=none").model(&fixture("v4")).fails("no variant none", "baseline");
}

fn doctor_and_a_first_run_give_up_a_wrong_variant() {
    let shaders = planted(WRONG);
    let state = scratch();
    let usual = adapter().shaders(&Options::default()).chosen("matvec").unwrap().0;
    let (report, succeeded) = outcome(shaders.with(minke("doctor --quick")));
    let failed: Vec<_> = report["variants"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, fault)| fault.is_string())
        .map(|(name, _)| name)
        .collect();
    assert!(
        !succeeded && failed == ["matvec=mine"] && report["chosen"]["matvec"] == usual.to_string(),
        "{report}"
    );
    assert_eq!(Vec::from_iter(report["promises"].as_object().unwrap().values()), [true; 5]);

    // Adds a variant that does not compile, and that is tried before the wrong one.
    shaders.save("broken.wgsl", "#variant broken of=matvec\nfn\n");
    let options = Options { library: Sources::read(shaders.path()).unwrap().library(), ..Options::default() };
    let selection = DeviceRecord::open(state.path(), adapter(), &options.library)
        .select_variants(adapter(), &options, &[])
        .unwrap();
    assert!(
        selection.pins == [("matvec".to_owned(), usual)].into() && selection.failure.is_none(),
        "{selection:?}"
    );
    assert!(
        matches!(&selection.warnings[..], [first, second] if first.contains("broken.wgsl:") && second.contains("the reference has"))
    );
}

/// The planted variant is within the tolerance, but is not batch-invariant: it rounds a row differently when there are
/// others.
fn a_variant_that_depends_on_its_neighbours_fails() {
    let shaders =
        planted("return ((sums.x + sums.y) + (sums.z + sums.w)) * select(1.0, 1.000001, ROWS > 1u);");
    let (report, succeeded) = outcome(shaders.with(minke("kernel bench matvec -m synth:tiny:1")));
    assert!(
        !succeeded
            && report["failed"] == json!(["matvec=mine"])
            && report.to_string().contains("depend on the other rows"),
        "{report}"
    );
}

/// Every variant of the mat-vec scales a row that is alone: by a few ulps, as fast maths might, and then by far more.
fn without_a_batch_invariant_variant_only_a_correct_one_is_kept() {
    let select_variants = |factor: &str| {
        let dot =
            format!("return ((sums.x + sums.y) + (sums.z + sums.w)) * select({factor}, 1.0, ROWS > 1u);");
        let mut library = Library::embedded();
        let state = scratch();
        library.insert(DOT.0, edited(DOT.0, DOT.1, &dot));
        // What is pinned is not checked.
        let others = library.kernels().filter(|&kernel| kernel != "matvec");
        let pins = others.map(|kernel| (kernel.to_owned(), "baseline".parse().unwrap())).collect();
        let options = Options { library, pins, ..Options::default() };
        DeviceRecord::open(state.path(), adapter(), &options.library)
            .select_variants(adapter(), &options, &[])
            .unwrap()
    };
    let usual = adapter().shaders(&Options::default()).chosen("matvec").unwrap().0;
    let kept = select_variants("1.000001");
    assert!(kept.failure.is_none() && kept.pins["matvec"] == usual, "{kept:?}");
    assert!(
        matches!(&kept.warnings[..], [only] if only.contains("no variant is batch-invariant")),
        "{kept:?}"
    );
    assert!(select_variants("1.1").failure.unwrap().contains(" alone"));
}

fn a_tuning_is_stored_and_used_and_a_known_fault_is_avoided() {
    let state = scratch();
    let command = |words: &str| minke(words).env("XDG_STATE_HOME", state.path());
    let tuning = command("tune -m synth:tiny:1 --only matvec --kernel matvec=baseline,THREADS=64").stdout();
    assert!(
        tuning.starts_with("matvec=baseline,THREADS=64: ") && tuning.contains("times the speed"),
        "{tuning}"
    );

    // Which variant wins depends on timing, so the test writes a winner into the record.
    let file = files_under(state.path()).remove(0);
    let preferences = adapter().shaders(&Options::default()).preferences("matmul").unwrap();
    let usual = &preferences[0].0;
    let next = &preferences[1].0;
    let mut record = read_json(&file);
    assert!(record["version"] == 1 && record["checked"] == json!({ "matvec=baseline,THREADS=64": null }));
    record["tuned"] = json!({ "matvec": "baseline,THREADS=64", "norm": "gone", "gone": "baseline" });
    record["checked"][format!("matmul={usual}")] = "planted".into();
    std::fs::write(&file, record.to_string()).unwrap();
    let (report, log) = command("profile -m synth:tiny:1 -p 2 -n 1 --json").both();
    assert!(
        report.contains("\"matvec=baseline")
            && report.contains(&format!("\"matmul={next}"))
            && log.contains(&format!("(planted); {next} runs in its place"))
    );
    assert!(command("kernel list").stdout().contains("baseline,THREADS=64*"));
    command("tune --reset").stdout();
    assert!(!command("kernel list").stdout().contains("THREADS"));
}

fn a_profile_counts_what_a_step_does() {
    let folder = scratch();
    let trace = folder.path().join("trace.json");
    let options = "-m synth:tiny:6 -p 40 -n 3 --backend wgpu";
    let profile = minke(&format!("profile {options} --trace")).arg(&trace).json();
    let bench = minke(&format!("bench {options} -r 1")).json();
    let decode = &profile["decode"];
    let number = |value: &Value| value.as_f64().unwrap();
    assert_eq!([&decode["dispatches"], &decode["read_backs"]], [&bench["dispatches_per_token"], &json!(1.0)]);
    assert_eq!(decode["weight_bytes"], decode["floor_bytes"]);
    for table in ["stages", "ops", "kernels"] {
        let sum = |column: &str| {
            decode[table].as_array().unwrap().iter().map(|row| number(&row[column])).sum::<f64>()
        };
        assert!(
            (sum("dispatches") - number(&decode["dispatches"])).abs() < 1e-6
                && (sum("ms") / number(&decode["kernels_ms"]) - 1.0).abs() < 1e-6
        );
    }
    let events = read_json(&trace)["traceEvents"].take();
    let on_gpu =
        events.as_array().unwrap().iter().filter(|event| event["ph"] == "X" && event["tid"] == 2).count();
    assert_eq!(
        on_gpu as f64,
        (number(&profile["prefill"]["dispatches"]) + 3.0 * number(&decode["dispatches"])).round()
    );

    // As on Metal, with a pass for each dispatch.
    let (probe, times) = std::sync::mpsc::channel();
    let options = Options {
        probe: Some(probe),
        stress: Stress { pass_timestamps: true, ..Stress::default() },
        ..Options::default()
    };
    let gpu = Box::new(pollster::block_on(Gpu::open(adapter(), options)).unwrap());
    let mut engine = engine(&fixture("llama"), [gpu as _], &settings(|_| {}));
    let before = engine.counters();
    engine.continuation(&[1, 2], 1);
    let spans = times.recv().unwrap().spans;
    assert!(
        spans.len() as u64 == engine.counters().since(before).dispatches
            && spans.last().unwrap().time.end > 0.0
    );
}

fn a_trace_names_the_op_at_which_backends_diverge() {
    let folder = scratch();
    let [tokens, trace, out] =
        ["tokens.json", "trace.safetensors", "logits.npy"].map(|name| folder.path().join(name));
    std::fs::write(&tokens, json!(Vec::from_iter(1..=21)).to_string()).unwrap();
    let logits = || {
        minke("logits --backend wgpu --precision exact --prefill 19 --compare --tokens")
            .arg(&tokens)
            .model(&fixture("v4"))
    };
    assert!(
        logits().arg("--trace").arg(&trace).arg("--out").arg(&out).stdout().contains("agree at every op")
    );
    let file = read_safetensors(&trace);
    let ops: BTreeSet<_> = file.names().filter_map(|name| name.rsplit('.').nth(1)).collect();
    assert!(["Embed", "SparseAttention", "Route", "Experts"].iter().all(|op| ops.contains(op)), "{ops:?}");
    let head = file.names().map(|name| file.tensor(name).unwrap()).find(|tensor| tensor.cols() == 301);
    assert!(head.unwrap().to_f32() == read_npy(&out).concat());

    let shaders = Shaders::new();
    shaders.edit(("lib/route.wgsl", "p.route_scale"), "(1.1 * p.route_scale)");
    let error = shaders.with(logits()).error();
    assert!(error.contains("first differ at layers.0.") && error.contains("Route.1, position 0"), "{error}");
}
