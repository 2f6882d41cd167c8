//! The preprocessor: follows the `#` directives and substitutes `${...}`.

use std::collections::HashSet;

use crate::{Define, Defines, Error, Library, Location, expression};

/// The most copies that one `#repeat` or `#unroll` makes.
const MAX_COPIES: u32 = 1024;
const MAX_LINES: usize = 200_000;

/// The workgroup variable that holds everything declared with `#shared`.
pub const SHMEM: &str = "shmem";

/// A kernel as plain WGSL, with all directives expanded.
#[derive(Clone, Debug)]
pub struct Shader {
    text: String,
    origins: Vec<Location>,
    defines: Defines,
}

impl Shader {
    /// The source to compile.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where a line of [`text`](Self::text), counted from 1, came from.
    pub fn origin(&self, line: usize) -> Option<&Location> {
        self.origins.get(line.checked_sub(1)?)
    }

    /// A number that the caller, the variant or the kernel itself defined.
    pub fn number(&self, name: &str) -> Option<u32> {
        number(&self.defines, name)
    }

    /// All names that the caller, the variant or the kernel itself defined.
    pub fn defines(&self) -> &Defines {
        &self.defines
    }
}

fn number(defines: &Defines, name: &str) -> Option<u32> {
    match defines.get(name)? {
        Define::Number(number) => Some(*number),
        Define::Text(_) => None,
    }
}

pub(crate) fn expand(library: &Library, path: &str, defines: Defines) -> Result<Shader, Error> {
    let top = Location { file: path.to_owned(), line: 1 };
    let mut expander = Expander {
        library,
        defines,
        included: HashSet::new(),
        bindings: 0,
        lines: Vec::new(),
        shared: Vec::new(),
    };
    expander.include(path, &top)?;
    let Expander { defines, mut lines, shared, .. } = expander;
    if !shared.is_empty() {
        lines.push(("struct Shmem {".to_owned(), top.clone()));
        lines.extend(shared);
        lines.push(("}".to_owned(), top.clone()));
        lines.push((format!("var<workgroup> {SHMEM}: Shmem;"), top.clone()));
    }
    for name in defines.keys() {
        if let Some(value) = number(&defines, name) {
            lines.push((format!("const {name} = {value}u;"), top.clone()));
        }
    }
    // WGSL wants its own directives before any declaration.
    lines.sort_by_key(|(text, _)| !text.starts_with("enable "));
    let (text, origins): (Vec<_>, _) = lines.into_iter().unzip();
    Ok(Shader { text: text.join("\n") + "\n", origins, defines })
}

#[derive(Clone)]
struct Line<'a> {
    text: &'a str,
    at: Location,
}

impl<'a> Line<'a> {
    /// The name and argument of a directive.
    fn directive(&self) -> Option<(&'a str, &'a str)> {
        let text = self.text.trim().strip_prefix('#')?;
        Some(text.split_once(' ').map_or((text, ""), |(name, argument)| (name, argument.trim())))
    }
}

/// A line that opens a block or one of its branches, and the lines under it.
type Branch<'l, 'a> = (&'l Line<'a>, &'l [Line<'a>]);

/// Splits the block that `lines` starts with into its branches, and returns the lines after its `#end` too.
fn branches<'l, 'a>(lines: &'l [Line<'a>]) -> Result<(Vec<Branch<'l, 'a>>, &'l [Line<'a>]), Error> {
    let mut found = Vec::new();
    let mut head = 0;
    let mut depth = 0;
    for (index, line) in lines.iter().enumerate().skip(1) {
        match (line.directive().map(|(name, _)| name), depth) {
            (Some("if" | "repeat" | "unroll"), _) => depth += 1,
            (Some(name @ ("elif" | "else" | "end")), 0) => {
                found.push((&lines[head], &lines[head + 1..index]));
                head = index;
                if name == "end" {
                    return Ok((found, &lines[index + 1..]));
                }
            }
            (Some("end"), _) => depth -= 1,
            _ => {}
        }
    }
    Err(lines[0].at.error("this block has no #end"))
}

struct Expander<'a> {
    library: &'a Library,
    defines: Defines,
    included: HashSet<String>,
    bindings: u32,
    lines: Vec<(String, Location)>,
    /// The members of [`SHMEM`].
    shared: Vec<(String, Location)>,
}

impl Expander<'_> {
    fn include(&mut self, path: &str, from: &Location) -> Result<(), Error> {
        let text = self.library.file(path).ok_or_else(|| from.error(format!("there is no file {path}")))?;
        if !self.included.insert(path.to_owned()) {
            return Ok(());
        }
        let line = |(text, line)| Line { text, at: Location { file: path.to_owned(), line } };
        self.run(&text.lines().zip(1..).map(line).collect::<Vec<_>>())
    }

    fn run(&mut self, mut lines: &[Line]) -> Result<(), Error> {
        while let Some((line @ Line { text, at }, mut rest)) = lines.split_first() {
            match line.directive() {
                None => self.emit(text, at)?,
                Some(("variant", _)) => {}
                Some(("include", path)) => self.include(&self.substitute(path.trim_matches('"'), at)?, at)?,
                Some(("shared", member)) => self.share(member, at)?,
                Some((kind @ ("define" | "default"), argument)) => {
                    self.define(&self.substitute(argument, at)?, kind == "default", at)?
                }
                Some((kind @ ("if" | "repeat" | "unroll"), argument)) => {
                    let (found, after_block) = branches(lines)?;
                    rest = after_block;
                    match (kind, found.as_slice()) {
                        ("if", _) => self.choose(&found)?,
                        (_, [(_, body)]) => self.repeat(argument, kind == "unroll", body, at)?,
                        _ => return Err(at.error("only #if has branches")),
                    }
                }
                Some((other, _)) => return Err(at.error(format!("unexpected #{other}"))),
            }
            lines = rest;
        }
        Ok(())
    }

    fn define(&mut self, argument: &str, only_default: bool, at: &Location) -> Result<(), Error> {
        let (name, value) = argument.split_once(' ').ok_or_else(|| at.error("expected NAME VALUE"))?;
        if self.defines.contains_key(name) {
            return if only_default { Ok(()) } else { Err(at.error(format!("{name} is already defined"))) };
        }
        self.defines.insert(name.to_owned(), Define::Number(self.evaluate(value, at)?));
        Ok(())
    }

    fn share(&mut self, argument: &str, at: &Location) -> Result<(), Error> {
        let member = argument.split("//").next().unwrap_or_default().trim_end_matches([' ', '\t', ';']);
        if !member.contains(':') {
            return Err(at.error("expected NAME: TYPE"));
        }
        // As wide as the directive, so that an error's column is that of the file.
        self.shared.push((format!("        {},", self.substitute(member, at)?), at.clone()));
        Ok(())
    }

    fn choose(&mut self, branches: &[Branch]) -> Result<(), Error> {
        for (head, body) in branches {
            match head.directive() {
                Some(("if" | "elif", condition))
                    if self.evaluate(&self.substitute(condition, &head.at)?, &head.at)? == 0 => {}
                _ => return self.run(body),
            }
        }
        Ok(())
    }

    /// With `scoped`, each copy is a block of its own in which the counter is a `const`.
    fn repeat(&mut self, argument: &str, scoped: bool, body: &[Line], at: &Location) -> Result<(), Error> {
        let (name, count) = argument.split_once(" < ").ok_or_else(|| at.error("expected NAME < COUNT"))?;
        let count = self.evaluate(&self.substitute(count, at)?, at)?;
        if count > MAX_COPIES || self.defines.contains_key(name) {
            return Err(at.error(format!("the counter must be new, and the count at most {MAX_COPIES}")));
        }
        for index in 0..count {
            self.defines.insert(name.to_owned(), Define::Number(index));
            if scoped {
                self.lines.push((format!("{{ const {name} = {index}u;"), at.clone()));
            }
            self.run(body)?;
            if scoped {
                self.lines.push(("}".to_owned(), at.clone()));
            }
        }
        self.defines.remove(name);
        Ok(())
    }

    fn emit(&mut self, text: &str, at: &Location) -> Result<(), Error> {
        let mut text = self.substitute(text, at)?;
        if text.contains("@binding(auto)") {
            text = text.replace("@binding(auto)", &format!("@binding({})", self.bindings));
            self.bindings += 1;
        }
        self.lines.push((text, at.clone()));
        if self.lines.len() > MAX_LINES {
            return Err(at.error(format!("the kernel expands to more than {MAX_LINES} lines")));
        }
        Ok(())
    }

    /// Replaces each `${...}`, from the last to the first, so that they can nest.
    fn substitute(&self, text: &str, at: &Location) -> Result<String, Error> {
        let mut result = text.to_owned();
        while let Some((before, rest)) = result.rsplit_once("${") {
            let (inner, after) = rest.split_once('}').ok_or_else(|| at.error("a `}` is missing"))?;
            result = match self.defines.get(inner) {
                Some(Define::Text(text)) => format!("{before}{text}{after}"),
                _ => format!("{before}{}{after}", self.evaluate(inner, at)?),
            };
        }
        Ok(result)
    }

    fn evaluate(&self, text: &str, at: &Location) -> Result<u32, Error> {
        expression::evaluate(text, &|name| number(&self.defines, name)).map_err(|what| at.error(what))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(main: &str, included: &str) -> Result<Shader, Error> {
        let mut library = Library::embedded();
        library.insert("main", main.to_owned());
        library.insert("part", included.to_owned());
        expand(&library, "main", [("N".to_owned(), Define::Number(2))].into())
    }

    #[test]
    fn directives_nest_and_lines_keep_their_origin() {
        let main = "#include \"part\"\r\n#include \"part\"\r\n#unroll i < N\r\n#if i\r\nb${i + 1}\r\n#else\r\na\r\n#end\r\n#end";
        let shader =
            expanded(main, "\u{feff}#default N 9\n@binding(auto)\n@binding(auto)\nenable f16;").unwrap();
        let expected = "enable f16;\n@binding(0)\n@binding(1)\n{ const i = 0u;\na\n}\n{ const i = 1u;\nb2\n}\nconst N = 2u;\n";
        assert_eq!(shader.text(), expected);
        assert_eq!([3, 8].map(|line| shader.origin(line).unwrap().to_string()), ["part:3", "main:5"]);
    }

    #[test]
    fn directives_can_compute_a_name() {
        let main = "#define A${N} 3\n#if A${N} == 3\n#repeat i < A${N}\n${i}\n#end\n#end";
        assert!(expanded(main, "").unwrap().text().starts_with("0\n1\n2\nconst A2 = 3u;"));
    }

    #[test]
    fn shared_declarations_of_all_files_make_one_variable() {
        let shader =
            expanded("#include \"part\"\n#shared b: u32  // a count", "#shared a: array<f32, ${N}>").unwrap();
        let expected =
            "struct Shmem {\n        a: array<f32, 2>,\n        b: u32,\n}\nvar<workgroup> shmem: Shmem;\n";
        assert!(shader.text().starts_with(expected), "{}", shader.text());
        assert_eq!([2, 3].map(|line| shader.origin(line).unwrap().to_string()), ["part:1", "main:2"]);
    }

    #[test]
    fn errors_name_the_included_line() {
        let error = |included| expanded("#include \"part\"", included).unwrap_err().to_string();
        assert_eq!(error("\n#if M\n#end"), "part:2: `M` is not a defined number");
        assert_eq!(error("#if N"), "part:1: this block has no #end");
        assert_eq!(error("#shared sums"), "part:1: expected NAME: TYPE");
        assert_eq!(error("#define N 1"), "part:1: N is already defined");
    }
}
