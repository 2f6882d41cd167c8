//! Compiling kernels and the runner, and keeping the results.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::cpp;

/// Metal's own settings: fast maths, no doubles, and barriers that the optimiser may not duplicate or make conditional.
/// A GPU's code is scalar, and vectorising would only take time.
const KERNEL_FLAGS: &str = "-O2 -ffast-math -Xclang -cl-single-precision-constant -fconvergent-functions \
                            -fno-vectorize -fno-slp-vectorize -w";
const COMMON_FLAGS: &str = "-std=c++20 -march=x86-64-v3 -fno-exceptions";
/// All workgroup variables are one allocation, so only this sees an access that strays from one into the next.
const ARRAY_BOUNDS: &str = "-fsanitize=array-bounds -fno-sanitize-recover=all -fstrict-flex-arrays=3";
/// The first clang that has `__builtin_elementwise_fma`.
const OLDEST_VERSION: u32 = 17;

/// Everything that a compiled file depends on, beside its own source and flags.
const SUPPORT: [&str; 5] = [
    include_str!("../include/metal_stdlib"),
    include_str!("../include/runner.h"),
    include_str!("../runner/main.cpp"),
    include_str!("../runner/threadgroup.cpp"),
    include_str!("../runner/threadgroup.h"),
];

/// How the optimiser sees an atomic operation.
#[derive(Clone, Copy, Debug)]
pub enum Atomics {
    /// As an opaque call, which is what Metal's front end makes of it.
    Calls,
    /// As LLVM's own instruction, to which Metal's back end may lower it.
    Instructions,
}

/// A clang that can compile kernels against the stand-in for Metal's library, and the folder that caches its results.
#[derive(Debug)]
pub struct Clang {
    program: String,
    folder: PathBuf,
    runner: OnceLock<Result<PathBuf, String>>,
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot start clang: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    Err(Vec::from_iter(log.lines().filter(|line| line.contains("error")).take(3)).join("\n"))
}

impl Clang {
    /// The oldest clang on the `PATH` from version 17 on that has AddressSanitizer's runtime, since Metal's is older still.
    /// `None` if there is none, or unless this is Linux on x86-64 with AVX2.
    pub fn find(folder: &Path) -> Option<Self> {
        let is_supported = cfg_select! {
            all(target_os = "linux", target_arch = "x86_64") => is_x86_feature_detected!("avx2"),
            _ => false,
        };
        let versioned = (OLDEST_VERSION..40).map(|version| format!("clang++-{version}"));
        versioned.chain(["clang++".to_owned()]).filter(|_| is_supported).find_map(|program| {
            let version = run(Command::new(&program).arg("-dumpversion")).ok()?;
            let major: u32 = version.split('.').next()?.parse().ok()?;
            let link = run(Command::new(&program)
                .args(["-fsanitize=address", "-shared", "-shared-libasan", "-o", "/dev/null"])
                .args(["-xc++", "/dev/null"]));
            let folder = folder.join(format!("clang-{}", version.trim()));
            (major >= OLDEST_VERSION && link.is_ok()).then(|| Self {
                program,
                folder,
                runner: OnceLock::new(),
            })
        })
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args([&[COMMON_FLAGS], flags].concat().join(" ").split_whitespace())
            .arg("-I")
            .arg(in_crate("include"));
        command
    }

    /// The file that `make` writes for these inputs. Once it exists, it is reused. It appears whole or not at all, since
    /// tests share the folder.
    fn cached(
        &self,
        name: &str,
        inputs: &[&str],
        make: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<PathBuf, String> {
        let hash = blake3::hash([&SUPPORT, inputs, &[COMMON_FLAGS]].concat().join("\0").as_bytes());
        let path = self.folder.join(format!("{:.16}-{name}", hash.to_hex().as_str()));
        if !path.exists() {
            let failed = |error: std::io::Error| format!("cannot write {}: {error}", path.display());
            std::fs::create_dir_all(&self.folder).map_err(failed)?;
            let scratch = tempfile::tempdir_in(&self.folder).map_err(failed)?;
            make(&scratch.path().join(name))?;
            std::fs::rename(scratch.path().join(name), &path).map_err(failed)?;
        }
        Ok(path)
    }

    /// Compiles a source with these flags. The source stays beside the result, as `NAME.EXTENSION`, since errors name its
    /// lines.
    fn compile(&self, name: &str, extension: &str, source: &str, flags: &[&str]) -> Result<PathBuf, String> {
        let write = |path: &Path| std::fs::write(path, source).map_err(|error| error.to_string());
        let file = self.cached(&format!("{name}.{extension}"), &[source], write)?;
        let make = |path: &Path| run(self.command(flags).arg(&file).arg("-o").arg(path)).map(drop);
        self.cached(name, &[&[source], flags].concat(), make)
    }

    /// The optimised LLVM IR of some C++.
    fn optimise(&self, name: &str, source: &str, flags: &str) -> Result<String, String> {
        let path = self.compile(name, "cpp", source, &[KERNEL_FLAGS, flags, "-fPIC -S -emit-llvm"])?;
        std::fs::read_to_string(path).map_err(|error| error.to_string())
    }

    /// The shared library of a kernel. LLVM moves fewer loads in a function that AddressSanitizer will instrument, which
    /// would hide the hazards of `noalias`. So the code is optimised first, and marked for the sanitizer afterwards.
    pub(crate) fn kernel(&self, name: &str, msl: &str) -> Result<PathBuf, String> {
        let ir = self.optimise(name, &cpp::translate(msl, true)?, ARRAY_BOUNDS)?;
        let mark = |line: &str| match line.starts_with("attributes #") {
            true => line.replacen("{ ", "{ sanitize_address ", 1) + "\n",
            false => line.to_owned() + "\n",
        };
        self.compile(
            name,
            "ll",
            &String::from_iter(ir.lines().map(mark)),
            &["-O1 -fsanitize=address -w -fPIC -shared"],
        )
    }

    /// The runner's executable. Its own code needs no sanitizer, only their runtime.
    pub(crate) fn runner(&self) -> Result<PathBuf, String> {
        let make = |path: &Path| {
            let mut link = self.command(&["-fsanitize=address,array-bounds -rdynamic"]);
            for name in ["main", "threadgroup"] {
                let object = path.with_file_name(format!("{name}.o"));
                run(self
                    .command(&["-O2 -c"])
                    .arg(in_crate(&format!("runner/{name}.cpp")))
                    .arg("-o")
                    .arg(&object))?;
                link.arg(object);
            }
            run(link.arg("-o").arg(path)).map(drop)
        };
        self.runner.get_or_init(|| self.cached("runner", &[], make)).clone()
    }

    /// The optimised LLVM IR of a kernel, with or without `noalias` on its threadgroup arguments.
    pub fn optimised_ir(
        &self,
        msl: &str,
        threadgroup_noalias: bool,
        atomics: Atomics,
    ) -> Result<String, String> {
        let atomics = match atomics {
            Atomics::Calls => "-DLLVM_ATOMICS=0",
            Atomics::Instructions => "-DLLVM_ATOMICS=1",
        };
        self.optimise("kernel", &cpp::translate(msl, threadgroup_noalias)?, atomics)
    }
}
