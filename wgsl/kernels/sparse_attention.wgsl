// Attention for prefill rows: y = Σ softmax(q · key / sqrt(d)) * value, over the row's sliding window, its paged KV entries
// and an attention sink. A workgroup takes TILE queries that share their keys, with an online softmax as in
// FlashAttention.
#variant matrices16 on=hardware needs=matrices16 TILED=1 ROWS=_|16|32 SIDE=16 TEAM=4
#variant matrices on=hardware needs=matrices TILED=1 ROWS=_|16|32 SIDE=8 TEAM=4
#variant wide on=hardware TILED=1 ROWS=_|16|32 TEAM=4
#variant baseline TILED=0

#define SPLITS 1
#include "lib/attention.wgsl"
