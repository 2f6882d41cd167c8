//! The commands for work on kernels, and the check on a first run.

use minke_lab::Sources;
use minke_testing::files_under;
use minke_testing::shaders::{DOT, Shaders, WRONG};

use crate::common::minke;

#[test]
fn an_export_spares_edits() {
    let shaders = Shaders::new();
    let export = || minke("kernel export").arg(shaders.path());
    export().stdout();
    assert!(files_under(shaders.path()).len() > 60 && Sources::read(shaders.path()).unwrap().is_empty());
    export().stdout();
    shaders.edit(DOT, WRONG);
    export().fails("product_dots.wgsl differs", "another folder");
    minke("kernel list --shaders nowhere").fails("cannot read nowhere", "kernel export");
}

#[test]
fn a_kernel_is_emitted_in_three_languages() {
    let emit = |language: &str| {
        minke(&format!("kernel emit matvec --kernels baseline --{language}")).output().stdout
    };
    assert!(String::from_utf8(emit("msl")).unwrap().contains("kernel void main"));
    assert!(
        String::from_utf8(emit("wgsl")).unwrap().contains("fn decode_q8_0"),
        "V4-Flash's dense matrices are Q8_0"
    );
    assert!(emit("spirv").starts_with(&0x0723_0203u32.to_le_bytes()));
    minke("kernel emit matvex --msl").fails("no kernel \"matvex\"", "matvec");
}

#[test]
fn msl_is_emitted_as_an_apple_gpu_runs_it() {
    let (fast, note) = minke("kernel emit matmul --msl").both();
    assert!(
        note.contains("matmul=matrices\n")
            && fast.contains("simdgroup_half8x8")
            && fast.contains("shmem.fence")
    );
    let exact = minke("kernel emit matmul --msl --precision exact").stdout();
    assert!(exact.contains("simdgroup_float8x8") && !exact.contains("simdgroup_half"));
}
