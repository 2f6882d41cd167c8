"""Compiles minke's pipelines with Mesa's drivers for GPUs that the machine lacks, and counts the result.

Start at `__main__`. `capture` runs minke on a driver from `mesa`, under the Vulkan layer in `layer.c`.
`analysis` counts what the layer saved, and `report` prints that.
Nothing is ever executed on a GPU: the drivers talk to a no-op DRM shim.
"""
