// Mat-vec for decode rows and for logits: y = W · x, for up to 8 rows in one pass over W. With GATED, y = swiglu(gate · x,
// up · x). A workgroup sums four rows of W, its threads striding along them. The host sets ROWS, and THREADS by W's shape.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 WIDE=1|0 THREADS=_|64|128|256
#variant software on=software SHARED=0 THREADS=16|8|32|64
#variant fallback on=request SOFT_F16=1
#variant baseline THREADS=_|64|128

#include "lib/product_dots.wgsl"
#include "lib/dense.wgsl"
