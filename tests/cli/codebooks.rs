//! The formats of Unsloth's fork, whose codebooks users bring.

use std::fs;

use minke_formats::Format;
use minke_testing::{scratch, synth};

use crate::common::codebooks::{retype, seeded, write_grid};
use crate::common::minke;

#[test]
fn a_missing_or_wrong_codebook_is_named() {
    let folder = scratch();
    let books = scratch();
    let model = synth(folder.path(), "");
    let grid = books.path().join("iq1_xxs.grid.npy");
    retype(&model, Format::IQ1_XXS, seeded);
    let run = || minke("run a -n 1 --backend cpu").model(&model);
    run().fails("is IQ1_XXS", "iq1_xxs.grid.npy");
    run().arg("--codebooks").arg(books.path()).fails("iq1_xxs.grid.npy", "check the path");
    write_grid(books.path());
    run().arg("--codebooks").arg(books.path()).stdout();
    fs::write(&grid, &fs::read(&grid).unwrap()[..999]).unwrap();
    run().arg("--codebooks").arg(books.path()).fails("512 by 8", "again");
}
