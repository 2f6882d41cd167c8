// GEMM for prefill rows: y = W · x. With GATED, y = swiglu(gate · x, up · x).
// A workgroup takes a tile of W's rows and ROWS rows of x.
#variant matrices16 on=hardware needs=matrices16 ROWS=_|32|64|128 TILED=1 SIDE=16 WIDE=1 STAGES_CODEBOOKS=1|0
#variant matrices on=hardware needs=matrices ROWS=64|32 TILED=1 SIDE=8 WIDE=1 STAGES_CODEBOOKS=1|0
#variant wide on=hardware ROWS=64|32|128 TILED=1 WIDE=1 STAGES_CODEBOOKS=1|0
#variant software on=software ROWS=16|8|4 TILED=0 SHARED=0
#variant fallback on=request SOFT_F16=1 ROWS=32 TILED=1
#variant baseline ROWS=32 TILED=1

#if TILED
#include "lib/product_tiles.wgsl"
#else
#include "lib/product_dots.wgsl"
#end
#include "lib/dense.wgsl"
