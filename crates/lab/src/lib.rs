//! Checks the kernels of minke against their twins.
