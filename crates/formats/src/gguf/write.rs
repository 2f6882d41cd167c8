use std::collections::VecDeque;
use std::io::{self, Seek, Write};

use super::{DEFAULT_ALIGNMENT, MAGIC, kind};
use crate::{Entry, Tensor};

/// A header value. llama.cpp insists on each key's exact type.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are the types")]
pub enum Value {
    Bool(bool),
    U32(u32),
    I32(i32),
    F32(f32),
    String(String),
    Bools(Vec<bool>),
    U32s(Vec<u32>),
    I32s(Vec<i32>),
    U64s(Vec<u64>),
    F32s(Vec<f32>),
    Strings(Vec<String>),
}

impl From<Value> for serde_json::Value {
    fn from(value: Value) -> Self {
        match value {
            Value::Bool(flag) => flag.into(),
            Value::U32(number) => number.into(),
            Value::I32(number) => number.into(),
            Value::F32(number) => number.into(),
            Value::String(text) => text.into(),
            Value::Bools(items) => items.into(),
            Value::U32s(items) => items.into(),
            Value::I32s(items) => items.into(),
            Value::U64s(items) => items.into(),
            Value::F32s(items) => items.into(),
            Value::Strings(items) => items.into(),
        }
    }
}

/// Streams a GGUF: the header at once, then the tensors' bytes in their order, in pieces of any size.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    position: u64,
    /// The bytes that remain to be written for each unfinished tensor.
    remaining: VecDeque<u64>,
}

impl<W: Write> Writer<W> {
    /// Writes the header.
    pub fn new(out: W, keys: &[(String, Value)], tensors: &[Entry]) -> io::Result<Self> {
        let mut header = MAGIC.to_vec();
        header.extend(3u32.to_le_bytes());
        header.extend([tensors.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).as_flattened());
        for (key, value) in keys {
            header.extend(string(key));
            header.extend(typed(value));
        }
        let mut remaining = VecDeque::new();
        let mut offset = 0u64;
        for Entry { name, format, shape } in tensors {
            let id = format.ggml_type().ok_or_else(|| io::Error::other(format!("GGUF has no {format}")))?;
            let len = Tensor::data_bytes(name, *format, shape).map_err(io::Error::other)?;
            header.extend(string(name));
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|&dim| (dim as u64).to_le_bytes()));
            header.extend(id.to_le_bytes());
            header.extend(offset.to_le_bytes());
            offset += len.next_multiple_of(DEFAULT_ALIGNMENT);
            remaining.push_back(len);
        }
        remaining.push_front(header.len() as u64);
        let mut writer = Self { out, position: 0, remaining };
        writer.write(&header)?;
        Ok(writer)
    }

    /// Appends to the current tensor. Panics if the bytes run past its end.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        self.advance(bytes.len() as u64)
    }

    /// Appends zeros as a hole in a sparse file, which takes no disk space. Something must be written after it.
    pub fn skip(&mut self, len: u64) -> io::Result<()>
    where
        W: Seek,
    {
        self.out.seek_relative(len as i64)?;
        self.advance(len)
    }

    fn advance(&mut self, len: u64) -> io::Result<()> {
        let remaining = self.remaining.front_mut().expect("a tensor is due");
        *remaining = remaining.checked_sub(len).expect("a piece lies within one tensor");
        self.position += len;
        if self.remaining.pop_front_if(|remaining| *remaining == 0).is_some() {
            let padding = self.position.next_multiple_of(DEFAULT_ALIGNMENT) - self.position;
            self.out.write_all(&[0; DEFAULT_ALIGNMENT as usize][..padding as usize])?;
            self.position += padding;
        }
        Ok(())
    }

    /// Flushes. Panics if a tensor is unfinished.
    pub fn finish(mut self) -> io::Result<W> {
        assert!(self.remaining.is_empty(), "{} tensors are unwritten", self.remaining.len());
        self.out.flush()?;
        Ok(self.out)
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The type's number, then the value.
fn typed(value: &Value) -> Vec<u8> {
    let scalar = |kind: u32, bytes: &[u8]| [&kind.to_le_bytes(), bytes].concat();
    let array = |kind: u32, len: usize, items: &[u8]| {
        scalar(kind::ARRAY, &[&kind.to_le_bytes()[..], &(len as u64).to_le_bytes(), items].concat())
    };
    match value {
        Value::Bool(flag) => scalar(kind::BOOL, &[u8::from(*flag)]),
        Value::U32(number) => scalar(kind::U32, &number.to_le_bytes()),
        Value::I32(number) => scalar(kind::I32, &number.to_le_bytes()),
        Value::F32(number) => scalar(kind::F32, &number.to_le_bytes()),
        Value::String(text) => scalar(kind::STRING, &string(text)),
        Value::Bools(items) => array(kind::BOOL, items.len(), bytemuck::cast_slice(items)),
        Value::I32s(items) => array(kind::I32, items.len(), bytemuck::cast_slice(items)),
        Value::U32s(items) => array(kind::U32, items.len(), bytemuck::cast_slice(items)),
        Value::U64s(items) => array(kind::U64, items.len(), bytemuck::cast_slice(items)),
        Value::F32s(items) => array(kind::F32, items.len(), bytemuck::cast_slice(items)),
        Value::Strings(items) => {
            array(kind::STRING, items.len(), &items.iter().flat_map(|text| string(text)).collect::<Vec<_>>())
        }
    }
}
