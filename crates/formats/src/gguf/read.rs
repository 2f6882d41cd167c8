use serde_json::{Map, Value};

use super::{DEFAULT_ALIGNMENT, MAGIC, kind};
use crate::checkpoint::{Fault, Listed};
use crate::table::Fp8Layout;
use crate::{Bytes, Error, Format, Metadata, Result, Table, Tensor};

// A damaged count in a 100 GB file can fit the file and still exhaust memory. The largest real headers
// have 10 MB and 600,000 values.
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_VALUES: u64 = 1 << 23;
// ggml type ids under which FP8 tables are stored.
const I8: u32 = 24;
const E4M3: u32 = 43;

pub(crate) fn read(file: &str, bytes: &Bytes) -> Result<(Metadata, Vec<Listed>)> {
    if !bytes.starts_with(MAGIC) {
        return Err(Error::foreign(file, bytes));
    }
    HeaderParser::new(file, bytes).parse()?;
    let mut header = HeaderParser { keeps_values: true, ..HeaderParser::new(file, bytes) };
    let (keys, mut entries) = header.parse()?;
    let alignment = keys.optional::<u32>("general.alignment")?.map_or(DEFAULT_ALIGNMENT, u64::from);
    if !alignment.is_power_of_two() {
        return Err(keys.bad("general.alignment", "a power of two"));
    }

    // Empty tensors have no bytes, so their offsets say nothing about their neighbours'.
    let empty = entries.extract_if(.., |entry| entry.shape.contains(&0));
    let empty =
        Vec::from_iter(empty.map(|TensorInfo { name, .. }| Listed::Unreadable { name, fault: Fault::Empty }));

    let start = header.at.next_multiple_of(alignment);
    // Tensors must not overlap, or a small file could claim any amount of weights.
    entries.sort_by_key(|entry| (entry.offset, entry.len));
    if let Some([a, b]) = entries.array_windows().find(|[a, b]| a.offset.saturating_add(a.len) > b.offset) {
        let what = format!("the tensors {:?} and {:?} overlap", a.name, b.name);
        return Err(Error::Damaged { file: file.to_owned(), what });
    }
    let end = entries.last().map_or(0, |last| start.saturating_add(last.offset).saturating_add(last.len));
    let ends =
        entries.iter().skip(1).map(|next| next.offset).chain([(bytes.len() as u64).saturating_sub(start)]);
    // The bytes from each tensor's start to the next one's, or to the end of the file.
    let spans = Vec::from_iter(entries.iter().zip(ends).map(|(entry, end)| end.saturating_sub(entry.offset)));
    let tensors =
        entries.into_iter().zip(spans).map(|(TensorInfo { name, type_id, shape, offset, len }, span)| {
            let at = start.saturating_add(offset);
            let is_last = at.saturating_add(span) >= bytes.len() as u64;
            if let Some((kind, shape, len)) = fp8_table(type_id, &shape, span, alignment, is_last) {
                let data = bytes.get(at, len).ok_or_else(|| header.truncated(at.saturating_add(len)))?;
                return Ok(Listed::Table(Table::from_fp8(name, kind, shape, data), type_name(type_id)));
            }
            let Some(format) = Format::from_ggml_type(type_id) else {
                return Ok(Listed::Unreadable { name, fault: Fault::UnknownType(type_name(type_id)) });
            };
            let data = bytes.get(at, len).ok_or_else(|| header.truncated(end))?;
            Tensor::new(name, format, &shape, [data]).map(Listed::Known)
        });
    Ok((keys, tensors.chain(empty.into_iter().map(Ok)).collect::<Result<_>>()?))
}

/// Recognises an FP8 (E4M3) table, and returns its layout, shape and size in bytes. Two forks of llama.cpp use one type
/// id for different layouts, so `span`, the bytes up to the next tensor, decides between them.
fn fp8_table(
    type_id: u32,
    shape: &[usize],
    span: u64,
    alignment: u64,
    is_last: bool,
) -> Option<(Fp8Layout, [usize; 2], u64)> {
    let &[rows, cols] = shape else { return None };
    let count = (rows as u64).checked_mul(cols as u64).filter(|count| (1..1 << 60).contains(count))?;
    let kinds: &[_] = match type_id {
        I8 if cols.is_multiple_of(33) => &[(Fp8Layout::ScalesLast, [rows, cols / 33 * 32], count)],
        E4M3 if cols.is_multiple_of(32) => {
            &[(Fp8Layout::Bare, [rows, cols], count), (Fp8Layout::Blocks, [rows, cols], count / 32 * 33)]
        }
        _ => &[],
    };
    // The file's last tensor may be truncated, which the caller then reports.
    let truncated = kinds.last().filter(|(.., len)| is_last && span < *len);
    kinds.iter().find(|&&(.., len)| (len..len + alignment).contains(&span)).or(truncated).copied()
}

pub(crate) fn holds_header(head: &[u8]) -> bool {
    !matches!(HeaderParser::new("", head).parse(), Err(Error::Truncated { .. }))
}

struct TensorInfo {
    name: String,
    type_id: u32,
    shape: Vec<usize>,
    offset: u64,
    /// 0 for an unknown type or an empty tensor.
    len: u64,
}

struct HeaderParser<'a> {
    file: &'a str,
    bytes: &'a [u8],
    /// The offset of the next byte to parse.
    at: u64,
    /// The sum of all counts so far, which [`MAX_VALUES`] limits.
    values: u64,
    /// False in a first pass that only validates, so that a damaged count is found before memory is spent on it.
    keeps_values: bool,
}

impl<'a> HeaderParser<'a> {
    fn new(file: &'a str, bytes: &'a [u8]) -> Self {
        Self { file, bytes, at: MAGIC.len() as u64, values: 0, keeps_values: false }
    }

    fn parse(&mut self) -> Result<(Metadata, Vec<TensorInfo>)> {
        if !matches!(self.u32()?, 2 | 3) {
            let found = "a GGUF of another version than 2 or 3, or a big-endian one";
            return Err(Error::Foreign { file: self.file.to_owned(), found });
        }
        let tensor_count = self.count()?;
        let key_count = self.count()?;
        let keys = self.list(key_count, |header| {
            let key = header.string()?;
            let kind = header.u32()?;
            Ok((key, header.value(kind)?))
        })?;
        let entries = self.list(tensor_count, Self::tensor)?;
        Ok((Metadata::new(self.file, Map::from_iter(keys)), entries))
    }

    fn truncated(&self, needs: u64) -> Error {
        Error::Truncated { file: self.file.to_owned(), has: self.bytes.len() as u64, needs }
    }

    fn damaged(&self, what: String) -> Error {
        Error::Damaged { file: self.file.to_owned(), what: format!("its header {what} at byte {}", self.at) }
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let end = self.at.saturating_add(len);
        if end > MAX_HEADER_BYTES {
            return Err(self.damaged(format!("runs past the limit of {MAX_HEADER_BYTES} bytes")));
        }
        let taken = self.bytes.get(self.at as usize..end as usize).ok_or_else(|| self.truncated(end))?;
        self.at = end;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N as u64)?.as_chunks().0[0])
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn count(&mut self) -> Result<u64> {
        let count = self.u64()?;
        self.values = self.values.saturating_add(count);
        if self.values > MAX_VALUES {
            return Err(self.damaged(format!("lists more than the limit of {MAX_VALUES} values")));
        }
        Ok(count)
    }

    fn list<T>(&mut self, count: u64, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let keeps_values = self.keeps_values;
        (0..count).map(|_| item(self)).filter(|item| keeps_values || item.is_err()).collect()
    }

    fn string(&mut self) -> Result<String> {
        let len = self.u64()?;
        let bytes = self.take(len)?;
        Ok(if self.keeps_values { String::from_utf8_lossy(bytes).into_owned() } else { String::new() })
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        if kind != kind::ARRAY {
            return self.scalar(kind);
        }
        let kind = self.u32()?;
        let count = self.count()?;
        self.list(count, |header| header.scalar(kind)).map(Value::Array)
    }

    fn scalar(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            kind::U8 => u8::from_le_bytes(self.array()?).into(),
            kind::I8 => i8::from_le_bytes(self.array()?).into(),
            kind::U16 => u16::from_le_bytes(self.array()?).into(),
            kind::I16 => i16::from_le_bytes(self.array()?).into(),
            kind::U32 => self.u32()?.into(),
            kind::I32 => i32::from_le_bytes(self.array()?).into(),
            kind::U64 => self.u64()?.into(),
            kind::I64 => i64::from_le_bytes(self.array()?).into(),
            kind::F32 => f32::from_le_bytes(self.array()?).into(),
            kind::F64 => f64::from_le_bytes(self.array()?).into(),
            kind::BOOL => (self.array()? != [0]).into(),
            kind::STRING => self.string()?.into(),
            _ => return Err(self.damaged(format!("has a value of the unknown type {kind}"))),
        })
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let name = self.string()?;
        let rank = self.u32()?;
        if rank > 4 {
            return Err(self.damaged(format!("gives a tensor {rank} dimensions")));
        }
        let dims = (0..rank).map(|_| Ok(self.u64()?.try_into().unwrap_or(usize::MAX)));
        let mut shape = dims.collect::<Result<Vec<usize>>>()?;
        shape.reverse();
        let type_id = self.u32()?;
        let len = Format::from_ggml_type(type_id)
            .filter(|_| self.keeps_values && !shape.contains(&0))
            .map_or(Ok(0), |format| Tensor::data_bytes(&name, format, &shape))?;
        Ok(TensorInfo { name, type_id, shape, offset: self.u64()?, len })
    }
}

fn type_name(type_id: u32) -> String {
    // ggml's names, in the order of their numbers.
    const NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
        IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4";
    let name = NAMES.split(' ').nth(type_id as usize).filter(|name| *name != "-");
    name.map_or(type_id.to_string(), |name| format!("{name} ({type_id})"))
}
