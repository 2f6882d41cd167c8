//! A SPIR-V binary as a list of instructions. The `spirv` crate has the names, and the SPIR-V specification the operands.

use spirv::Op;

pub(super) type Id = u32;

const HEADER_WORDS: usize = 5;
/// The word of the header that is greater than every id.
const ID_BOUND: usize = 3;

pub(super) struct Module {
    header: [u32; HEADER_WORDS],
    pub instructions: Vec<Instruction>,
}

pub(super) struct Instruction {
    pub op: Op,
    /// The operands, starting with the result's type and id where it has them.
    pub operands: Vec<u32>,
}

impl Instruction {
    pub fn new(op: Op, operands: impl Into<Vec<u32>>) -> Self {
        Self { op, operands: operands.into() }
    }

    /// The type and id of its result, if it is one of the instructions with which naga makes pointers.
    pub fn possible_pointer(&self) -> Option<(Id, Id)> {
        matches!(self.op, Op::Variable | Op::AccessChain | Op::FunctionParameter | Op::CopyObject)
            .then(|| (self.operands[0], self.operands[1]))
    }
}

impl Module {
    /// Panics unless naga has written the words.
    pub fn parse(words: &[u32]) -> Self {
        let (&header, mut rest) = words.split_first_chunk().expect("a module has a header");
        let mut instructions = Vec::new();
        while let Some(&first) = rest.first() {
            let words = rest.split_off(..(first >> 16) as usize).expect("an instruction is whole");
            let op = Op::from_u32(first & 0xffff).expect("naga takes its opcodes from the same crate");
            instructions.push(Instruction::new(op, &words[1..]));
        }
        Self { header, instructions }
    }

    pub fn new_id(&mut self) -> Id {
        self.header[ID_BOUND] += 1;
        self.header[ID_BOUND] - 1
    }

    pub fn words(&self) -> Vec<u32> {
        let mut words = self.header.to_vec();
        for Instruction { op, operands } in &self.instructions {
            words.push(((1 + operands.len() as u32) << 16) | *op as u32);
            words.extend(operands);
        }
        words
    }
}
