// Attention for decode rows, which are too few to fill a device (split-K, as in Flash-Decoding). For each TILE heads, a
// row's keys are dealt out among up to SPLITS workgroups, and `merge_attention` merges their partial softmaxes.
#variant subgroup on=hardware needs=subgroups TILED=0 TEAM=4 SUBGROUPS=1
#variant wide on=request TILED=1 ROWS=16|32
#variant baseline TILED=0

#include "lib/attention.wgsl"
