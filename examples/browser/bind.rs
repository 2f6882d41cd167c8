//! Writes a module's JavaScript side: `bind MODULE.wasm FOLDER`. Unlike an installed `wasm-bindgen`, it always has the
//! version that the module was built with.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, module, folder] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("pass a module and a folder".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    Ok(bindgen
        .input_path(module)
        .out_name("minke")
        .web(true)?
        .omit_default_module_path(false)
        .generate(folder)?)
}
