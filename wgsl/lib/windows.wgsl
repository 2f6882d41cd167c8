// Reads weights, in their file's own layout, at any byte offset.
//
// Weights lie in weight windows: buffers as large as a binding may be. WGSL cannot index bindings, so a read switches over
// the WINDOWS that are bound; with one, the usual case on a real GPU, the switch is gone. A read may run up to 32
// bytes past what it asks for, and windows are padded for that.
//
// ALIGN divides the offset of every plane: 16 for weights that were copied, and as little as 1 in a mapped file. A
// load's `align` is a constant that divides its offset within the plane. The two pick the cheapest path.
#default WIDE 0

struct Place {
    window: u32,
    offset: u32, // bytes
}

#if WIDE
alias Element = vec4u;
#else
alias Element = u32;
#end
#repeat w < WINDOWS
@group(0) @binding(auto) var<storage> window${w}: array<Element>;
#end

fn load_word(window: u32, index: u32) -> u32 {
#repeat w < WINDOWS
    if window == ${w}u || ${w}u == WINDOWS - 1u {
#if WIDE
        return window${w}[index / 4u][index % 4u];
#else
        return window${w}[index];
#end
    }
#end
    return 0u;
}

// Four words from `index` on. With WIDE this is one load, and `index` is a multiple of 4.
fn load_words(window: u32, index: u32) -> vec4u {
#repeat w < WINDOWS
    if window == ${w}u || ${w}u == WINDOWS - 1u {
#if WIDE
        return window${w}[index / 4u];
#else
        return vec4u(window${w}[index], window${w}[index + 1u], window${w}[index + 2u], window${w}[index + 3u]);
#end
    }
#end
    return vec4u();
}

fn load_1(place: Place, offset: u32) -> u32 {
    let at = place.offset + offset;
    return (load_word(place.window, at / 4u) >> (at % 4u * 8u)) & 0xffu;
}

// `offset` is even.
fn load_2(place: Place, offset: u32) -> u32 {
    let at = place.offset + offset;
    if ALIGN == 1u { return load_4(place, offset, 1u) & 0xffffu; }
    return (load_word(place.window, at / 4u) >> (at % 4u * 8u)) & 0xffffu;
}

fn load_4(place: Place, offset: u32, align: u32) -> u32 {
    let at = place.offset + offset;
    return realign(load_word(place.window, at / 4u), load_word(place.window, at / 4u + 1u), at, align);
}

fn load_8(place: Place, offset: u32, align: u32) -> vec2u {
    let at = place.offset + offset;
#repeat i < 3
    let word${i} = load_word(place.window, at / 4u + ${i}u);
#end
    return vec2u(realign(word0, word1, at, align), realign(word1, word2, at, align));
}

// The four bytes from byte `at` on, given the word that holds that byte and the next word.
fn realign(word: u32, next: u32, at: u32, align: u32) -> u32 {
    let known = min(align, ALIGN);
    if known >= 4u { return word; }
    // A GPU has one instruction for a funnel shift by a constant.
    if known == 2u { return select(word, (word >> 16u) | (next << 16u), (at & 2u) != 0u); }
    return funnel(word, next, at % 4u * 8u);
}

// The 32 bits from bit `shift` of `low` on. The second shift is in two steps, since one by 32 would be one by 0.
fn funnel(low: u32, high: u32, shift: u32) -> u32 {
    return (low >> shift) | ((high << 1u) << (31u - shift));
}

fn load_16(place: Place, offset: u32, align: u32) -> vec4u {
    let at = place.offset + offset;
    if min(align, ALIGN) == 16u { return load_words(place.window, at / 16u * 4u); }
#if WIDE
    // Two aligned loads hold the five words that the bytes touch.
    let a = load_words(place.window, at / 16u * 4u);
    let b = load_words(place.window, at / 16u * 4u + 4u);
    let head = select(a, vec4u(a.zw, b.xy), (at & 8u) != 0u);
    let tail = select(b.xy, b.zw, (at & 8u) != 0u);
    let words = select(head, vec4u(head.yzw, tail.x), (at & 4u) != 0u);
    let next = select(tail.x, tail.y, (at & 4u) != 0u);
#else
    let words = load_words(place.window, at / 4u);
    let next = load_word(place.window, at / 4u + 4u);
#end
    let low = vec2u(realign(words.x, words.y, at, align), realign(words.y, words.z, at, align));
    return vec4u(low, realign(words.z, words.w, at, align), realign(words.w, next, at, align));
}
