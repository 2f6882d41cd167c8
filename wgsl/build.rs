//! Embeds every `.wgsl` file, so that a new kernel or format needs no line of Rust here.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut files = String::new();
    for folder in ["formats", "kernels", "lib", "probes"] {
        println!("cargo::rerun-if-changed={folder}");
        let mut names =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
        names.sort();
        for name in names.iter().filter_map(|name| name.to_str()).filter(|name| name.ends_with(".wgsl")) {
            let path = format!("{folder}/{name}");
            writeln!(files, r#"("{path}", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/{path}"))),"#)?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("files.rs"), format!("&[{files}]"))?)
}
