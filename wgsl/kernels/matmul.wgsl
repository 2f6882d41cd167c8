// y = W · x for prompt rows. With GATED, y = swiglu(gate · x, up · x).
// A workgroup takes a tile of W's rows and ROWS rows of x.
#variant wide on=hardware ROWS=64|32|128 TILED=1 WIDE=1
#variant software on=software ROWS=8|4|16 TILED=0 SHARED=0
#variant matrices on=request needs=matrices ROWS=32|16 TILED=2 WIDE=1
#variant baseline ROWS=32 TILED=1

#if TILED == 2
#include "lib/product_matrices.wgsl"
#elif TILED
#include "lib/product_tiles.wgsl"
#else
#include "lib/product_dots.wgsl"
#end
#include "lib/dense.wgsl"
