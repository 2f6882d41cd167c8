//! Finds the tensors that a model needs in a checkpoint, and checks their shapes and types.

use std::collections::HashSet;
use std::ops::Range;

use minke_formats::{Checkpoint, Error, Result, Table, Tensor};

use crate::dialect::{Dialect, Location, PART};
use crate::spec::{Kind, Spec};

/// The tensors that were found for a model's specs.
pub(crate) struct Bound {
    /// The name of the detected dialect.
    pub dialect: &'static str,
    /// Each spec with its matrices: one, or one for each expert, or one for each diagonal block if the file stores them
    /// apart.
    pub tensors: Vec<(Spec, Vec<Tensor>)>,
    /// Engram tables, which stay on disk.
    pub tables: Vec<(Spec, Table)>,
    /// The names of the checkpoint's tensors that no spec asked for.
    pub unused: Vec<String>,
}

pub(crate) fn bind(checkpoint: &Checkpoint, dialects: &[&Dialect], specs: Vec<Spec>) -> Result<Bound> {
    let dialect = Dialect::choose(dialects, checkpoint, &specs);
    let mut tensors = Vec::new();
    let mut tables = Vec::new();
    for spec in specs {
        let usual = || Location { name: dialect.name(&spec), half: None };
        let location = dialect.locate(checkpoint, &spec).unwrap_or_else(usual);
        match spec.kind {
            Kind::Table => tables.push((spec.clone(), table(checkpoint, &location.name, &spec)?)),
            _ => {
                let found = find(checkpoint, &location, &spec);
                tensors
                    .push((spec, found.map_err(|error| foreign_quantization(checkpoint).unwrap_or(error))?));
            }
        }
    }
    let in_memory = tensors.iter().flat_map(|(_, tensors)| tensors).map(Tensor::name);
    let used: HashSet<_> = in_memory.chain(tables.iter().map(|(_, table)| table.name())).collect();
    let unused = checkpoint.names().filter(|name| !used.contains(name)).map(str::to_owned).collect();
    Ok(Bound { dialect: dialect.name, tensors, tables, unused })
}

/// The real cause of a missing or malformed tensor, if the checkpoint was quantized by AWQ, GPTQ or the like.
fn foreign_quantization(checkpoint: &Checkpoint) -> Option<Error> {
    let method = checkpoint
        .config()
        .raw("quantization_config.quant_method")?
        .as_str()
        .filter(|&method| method != "fp8")?;
    let what = format!("weights that are quantized by {method:.40}");
    Some(checkpoint.unsupported(what, "use the unquantized model, a GGUF or an MLX quant"))
}

fn table(checkpoint: &Checkpoint, name: &str, spec: &Spec) -> Result<Table> {
    let table = checkpoint.table(name, spec.cols())?;
    let shape @ [rows, cols] = table.shape();
    if rows < spec.rows() || cols != spec.cols() {
        let what = format!("has the shape {shape:?}, but the model's settings make it {:?}", spec.shape);
        return Err(Error::BadTensor { tensor: name.to_owned(), what });
    }
    // Reading a row opens the table's files, so that they may be replaced or removed afterwards.
    table.read(0..1).map(|_| table)
}

fn find(checkpoint: &Checkpoint, Location { name, half }: &Location, spec: &Spec) -> Result<Vec<Tensor>> {
    let parts = spec.parts();
    let rows = spec.rows() / spec.parts();
    let cols = spec.cols();
    if name.contains(PART) {
        let part =
            |n: usize| checked(checkpoint, &name.replace(PART, &n.to_string()), &[rows, cols], spec.kind);
        let parts = (0..parts).map(part).collect::<Result<Vec<_>>>()?;
        let first = &parts[0];
        return match parts.iter().find(|part| part.format() != first.format()) {
            Some(odd) => {
                Err(odd.bad(format!("is {}, but {:?} is {}", odd.format(), first.name(), first.format())))
            }
            None => Ok(parts),
        };
    }
    match spec.kind {
        Kind::Experts(_) => {
            let stride = if half.is_some() { 2 * rows } else { rows };
            let stack = checked(checkpoint, name, &[parts, stride, cols], spec.kind)?;
            let starts = (0..parts).map(|expert| expert * stride + half.unwrap_or(0) * rows);
            starts.map(|start| rows_of(&stack, start..start + rows)).collect()
        }
        Kind::Blocks(_) if checkpoint.tensor(name)?.shape().len() == 3 => {
            Ok(vec![checked(checkpoint, name, &[parts, rows, cols], spec.kind)?])
        }
        Kind::Matrix if let Some(half) = half => {
            let both = checked(checkpoint, name, &[2 * rows, cols], spec.kind)?;
            Ok(vec![rows_of(&both, half * rows..(half + 1) * rows)?])
        }
        _ => Ok(vec![checked(checkpoint, name, &spec.shape, spec.kind)?]),
    }
}

/// Slices one matrix out of a stacked or fused tensor. Fails if a tile of quantization scales would be cut.
pub(crate) fn rows_of(matrix: &Tensor, rows: Range<usize>) -> Result<Tensor> {
    if !rows.start.is_multiple_of(matrix.format().tile_rows()) {
        return Err(matrix.bad("has scales that run across its parts".to_owned()));
    }
    Ok(matrix.slice_rows(rows))
}

/// Checks a tensor's shape, type and any expert ids, and returns it as a 2-D matrix.
fn checked(checkpoint: &Checkpoint, name: &str, shape: &[usize], kind: Kind) -> Result<Tensor> {
    let mut tensor = checkpoint.tensor(name)?.with_cols(shape[shape.len() - 1]);
    // GGUF stores the vision encoder's patch embedding as a 4-D convolution kernel.
    if let [rows, channels, height, width] = *tensor.shape() {
        tensor = Tensor::new(name, tensor.format(), &[rows, channels * height * width], tensor.planes())?;
    }
    // ggml drops outer dimensions of 1.
    let inner = |shape: &[usize]| shape.iter().copied().skip_while(|&dim| dim == 1).collect::<Vec<_>>();
    if inner(tensor.shape()) != inner(shape) {
        return Err(tensor
            .bad(format!("has the shape {:?}, but the model's settings make it {shape:?}", tensor.shape())));
    }
    if tensor.format().is_integer() != matches!(kind, Kind::ExpertIds(_)) {
        return Err(tensor.bad(format!("cannot have the type {}", tensor.format())));
    }
    if let (Kind::ExpertIds(experts), Some(ids)) = (kind, tensor.to_i64())
        && let Some(at) = ids.iter().position(|id| !(0..experts as i64).contains(id))
    {
        let token = at / shape[1];
        let id = ids[at];
        return Err(tensor.bad(format!(
            "sends token {token} to expert {id}, but expert ids run from 0 to {}",
            experts - 1
        )));
    }
    Ok(tensor.slice_rows(0..tensor.rows()))
}
