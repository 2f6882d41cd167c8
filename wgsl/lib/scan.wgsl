// Prefix sums over a workgroup of 256, two at a time. Call it in uniform control flow.

var<workgroup> scanned: array<vec2u, 256>;
var<workgroup> sixteenths: array<vec2u, 16>;

// The sum of the values of the threads before this one.
fn sum_before(thread: u32, value: vec2u) -> vec2u {
    scanned[thread] = value;
    workgroupBarrier();
    if thread < 16u {
        var running = vec2u();
        for (var i = 16u * thread; i < 16u * thread + 16u; i++) {
            let next = running + scanned[i];
            scanned[i] = running;
            running = next;
        }
        sixteenths[thread] = running;
    }
    workgroupBarrier();
    var sum = scanned[thread];
    for (var i = 0u; i < thread / 16u; i++) {
        sum += sixteenths[i];
    }
    return sum;
}
