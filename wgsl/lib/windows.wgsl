// Reads weights, in their file's own layout, at any byte offset.
//
// Weights lie in weight windows: buffers as large as a binding may be. WGSL cannot index bindings, so a read switches over
// the WINDOWS that are bound, unless its window is a constant. A read may run up to 32 bytes past what it asks for, and
// windows are padded for that.
//
// ALIGN divides the offset of every plane: 16 for weights that were copied, and as little as 1 in a mapped file. A
// load's `align` is a constant that divides its offset within the plane. The two pick the cheapest path.
#default WIDE 0

struct Place {
    window: u32,
    offset: u32, // bytes
}

// What a load's offset counts from: the start of a row in one plane, and some words past it. The two are kept apart because
// the position of a byte in its word is then the same for all aligned rows, and is often a constant.
struct Cursor {
    window: u32,
    row_offset: u32, // bytes
    row_align: u32,  // a constant that divides `row_offset`
    words: u32,
}

fn skip_words(cursor: Cursor, words: u32) -> Cursor {
    return Cursor(cursor.window, cursor.row_offset, cursor.row_align, cursor.words + words);
}

fn word_index(cursor: Cursor, offset: u32) -> u32 {
    if cursor.row_align >= 4u { return cursor.row_offset / 4u + (offset / 4u + cursor.words); }
    return (cursor.row_offset + offset) / 4u + cursor.words;
}

fn byte_in_word(cursor: Cursor, offset: u32) -> u32 {
    return select(cursor.row_offset + offset, offset, cursor.row_align >= 4u) % 4u;
}

fn vector_index(cursor: Cursor, offset: u32) -> u32 {
    if cursor.row_align == 16u { return cursor.row_offset / 16u + (offset / 4u + cursor.words) / 4u; }
    return word_index(cursor, offset) / 4u;
}

fn word_in_vector(cursor: Cursor, offset: u32) -> u32 {
    return select(word_index(cursor, offset), offset / 4u + cursor.words, cursor.row_align == 16u) % 4u;
}

#if WIDE
alias Element = vec4u;
#else
alias Element = u32;
#end
#repeat w < WINDOWS
@group(0) @binding(auto) var<storage> window${w}: array<Element>;
#end

// The word that holds a byte.
fn load_word(cursor: Cursor, offset: u32) -> u32 {
#repeat w < WINDOWS
    if cursor.window == ${w}u || ${w}u == WINDOWS - 1u {
#if WIDE
        return window${w}[vector_index(cursor, offset)][word_in_vector(cursor, offset)];
#else
        return window${w}[word_index(cursor, offset)];
#end
    }
#end
    return 0u;
}

// Four words from `index` on. With WIDE this is one load, and `index` counts vectors.
fn load_words(window: u32, index: u32) -> vec4u {
#repeat w < WINDOWS
    if window == ${w}u || ${w}u == WINDOWS - 1u {
#if WIDE
        return window${w}[index];
#else
        return vec4u(window${w}[index], window${w}[index + 1u], window${w}[index + 2u], window${w}[index + 3u]);
#end
    }
#end
    return vec4u();
}

struct FiveWords {
    first: vec4u,
    last: u32,
}

// Five words from the one that holds a byte on. They hold any 17 bytes from there.
fn load_five_words(cursor: Cursor, offset: u32) -> FiveWords {
#if WIDE
    let a = load_words(cursor.window, vector_index(cursor, offset));
    let b = load_words(cursor.window, vector_index(cursor, offset) + 1u);
    let skipped = word_in_vector(cursor, offset);
    let head = select(a, vec4u(a.zw, b.xy), skipped >= 2u);
    let tail = select(b.xy, b.zw, skipped >= 2u);
    let is_odd = skipped % 2u == 1u;
    return FiveWords(select(head, vec4u(head.yzw, tail.x), is_odd), select(tail.x, tail.y, is_odd));
#else
    return FiveWords(load_words(cursor.window, word_index(cursor, offset)), load_word(skip_words(cursor, 4u), offset));
#end
}

// The 32 bits from bit `shift` of `low` on. The second shift is in two steps, since one by 32 would be one by 0.
fn funnel(low: u32, high: u32, shift: u32) -> u32 {
    return (low >> shift) | ((high << 1u) << (31u - shift));
}

// The four bytes from byte `first` of `word` on, which go on in `next`.
fn realign(word: u32, next: u32, first: u32, align: u32) -> u32 {
    let known = min(align, ALIGN);
    if known >= 4u { return word; }
    // A GPU has one instruction for a funnel shift by a constant.
    if known == 2u { return select(word, (word >> 16u) | (next << 16u), first != 0u); }
    return funnel(word, next, 8u * first);
}

fn load_1(cursor: Cursor, offset: u32) -> u32 {
    return (load_word(cursor, offset) >> (8u * byte_in_word(cursor, offset))) & 0xffu;
}

// `offset` is even.
fn load_2(cursor: Cursor, offset: u32) -> u32 {
    if ALIGN == 1u { return load_4(cursor, offset, 1u) & 0xffffu; }
    return (load_word(cursor, offset) >> (8u * byte_in_word(cursor, offset))) & 0xffffu;
}

fn load_4(cursor: Cursor, offset: u32, align: u32) -> u32 {
    return realign(load_word(cursor, offset), load_word(skip_words(cursor, 1u), offset), byte_in_word(cursor, offset), align);
}

fn load_8(cursor: Cursor, offset: u32, align: u32) -> vec2u {
    return vec2u(load_4(cursor, offset, align), load_4(skip_words(cursor, 1u), offset, align));
}

fn load_16(cursor: Cursor, offset: u32, align: u32) -> vec4u {
#if WIDE
    if min(align, ALIGN) == 16u { return load_words(cursor.window, vector_index(cursor, offset)); }
#end
    let words = load_five_words(cursor, offset);
    let next = vec4u(words.first.yzw, words.last);
    var bytes: vec4u;
#unroll i < 4
    bytes[i] = realign(words.first[i], next[i], byte_in_word(cursor, offset), align);
#end
    return bytes;
}

// A quant block of `head_bytes`, which is 1 or 2, and then 16 bytes of codes. The head is in the low bits of its word.
struct SmallBlock {
    head: u32,
    codes: vec4u,
}

fn load_small_block(cursor: Cursor, index: u32, head_bytes: u32) -> SmallBlock {
    let start = index * (head_bytes + 16u);
    if head_bytes == 2u && ALIGN == 1u { return SmallBlock(load_2(cursor, start), load_16(cursor, start + 2u, 2u)); }
    let words = load_five_words(cursor, start);
    let next = vec4u(words.first.yzw, words.last);
    let shift = 8u * byte_in_word(cursor, start);
    if head_bytes == 2u {
        return SmallBlock(words.first.x >> shift, select(next, (words.first >> vec4u(16u)) | (next << vec4u(16u)), shift == 0u));
    }
    let codes = ((words.first >> vec4u(8u)) >> vec4u(shift)) | (next << vec4u(24u - shift));
    return SmallBlock(words.first.x >> shift, codes);
}
