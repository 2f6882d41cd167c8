use std::io::Read;

use npyz::NpyHeader;

/// Reads the header of a NumPy (`.npy`) array of plain numbers, and leaves the reader at its data.
///
/// `npyz` trusts a header: it allocates the stated length, parses nested literals by recursion, and does arithmetic unchecked.
/// So it gets only a header whose length has 16 bits, with no nesting, no sums and no huge dimensions.
pub fn read_npy_header(reader: &mut impl Read) -> Option<NpyHeader> {
    // The magic string, the version, and the low 16 bits of the length. From version 2 on, 16 more bits follow.
    let mut preamble = vec![0; 10];
    reader.read_exact(&mut preamble).ok()?;
    if preamble[6] > 1 {
        reader.take(2).read_to_end(&mut preamble).ok()?;
    }
    let (len, high_bits) = preamble[8..].split_first_chunk()?;
    let mut literal = String::new();
    reader.take(u16::from_le_bytes(*len).into()).read_to_string(&mut literal).ok()?;

    let is_plain = literal.matches(['{', '(', '[']).count() <= 2 && !literal.contains(['+', '-', 'x', 'X']);
    let mut numbers = literal.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product =
        numbers.try_fold(1u64, |product, digits| product.checked_mul(digits.parse::<u64>().ok()?.max(1)));
    if high_bits.iter().any(|&byte| byte != 0) || !is_plain || product.is_none() {
        return None;
    }
    NpyHeader::from_reader(preamble.as_slice().chain(literal.as_bytes())).ok()
}
