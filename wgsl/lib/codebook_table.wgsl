// Reads the IQ formats' codebooks, which take the first CODEBOOK_WORDS of the table of pieces.
//
// Most points have eight values, and one load fetches both their words. A format whose points have four values defines
// SHORT_POINTS.
#default SHORT_POINTS 0
#define CODEBOOK_PAIRS !SHORT_POINTS && CODEBOOK_WORDS % 2 == 0
#define CODEBOOK_ELEMENTS CODEBOOK_WORDS / (1 + CODEBOOK_PAIRS)
#if CODEBOOK_PAIRS
alias CodebookElement = vec2u;
#else
alias CodebookElement = u32;
#end

// Codebook lookups are scattered, which workgroup memory serves best. A large codebook would cost more to copy there than it
// saves.
#default STAGES_CODEBOOKS 0
#define STAGED STAGES_CODEBOOKS && CODEBOOK_WORDS > 4 && CODEBOOK_WORDS <= 1024
#if STAGED
#include "lib/barrier.wgsl"
#shared codebooks: array<CodebookElement, CODEBOOK_ELEMENTS>
#end

// Copies the codebooks to workgroup memory, if STAGED. Call it before decoding, in uniform control flow.
fn stage_codebooks(thread: u32, threads: u32) {
#if STAGED
    for (var i = thread; i < CODEBOOK_ELEMENTS; i += threads) {
        shmem.codebooks[i] = table.codebooks[i];
    }
    barrier();
#end
}

fn codebook_element(index: u32) -> CodebookElement {
#if STAGED
    return shmem.codebooks[index];
#else
    return table.codebooks[index];
#end
}

fn codebook_word(row: WeightRow, index: u32) -> u32 {
#if CODEBOOK_PAIRS
    return codebook_pair(row, index / 2u)[index % 2u];
#else
    return codebook_element(row.codebook + index);
#end
}

fn codebook_pair(row: WeightRow, index: u32) -> vec2u {
#if CODEBOOK_PAIRS
    return codebook_element(row.codebook / 2u + index);
#else
    return vec2u(codebook_word(row, 2u * index), codebook_word(row, 2u * index + 1u));
#end
}
