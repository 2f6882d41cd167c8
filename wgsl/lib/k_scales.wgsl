// A quant block of Q4_K or Q5_K starts with two F16 factors, then 12 bytes with a 6-bit scale and minimum for each 32
// values. The last four scales and minima keep their high bits in the spare bits of the first four.
fn k_scale_and_minimum(head: vec4u, group: u32) -> vec2f {
    let bytes = (head.yzw >> vec3u(group % 4u * 8u)) & vec3u(0xffu);
    let late = vec2u(bytes.z & 15u, bytes.z >> 4u) | ((bytes.xy >> vec2u(6u)) << vec2u(4u));
    return halves(head.x) * vec2f(select(late, bytes.xy & vec2u(63u), group < 4u));
}

// The same for group `2 * pair + member`. The two groups of a pair share all but the last step.
fn k_scale_and_minimum_of_pair(head: vec4u, pair: u32, member: u32) -> vec2f {
    let bytes = head.yzw >> vec3u(pair % 2u * 16u);
    let late = (vec2u(bytes.z, bytes.z >> 4u) & vec2u(0x0f0fu)) | ((bytes.xy >> vec2u(2u)) & vec2u(0x3030u));
    let both = select(late, bytes.xy, pair < 2u);
    return halves(head.x) * vec2f((both >> vec2u(8u * member)) & vec2u(63u));
}
