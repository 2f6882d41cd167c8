//! Models larger than a device (pipeline parallelism and expert streaming): wherever their parts lie, the logits have the
//! same bits.

mod plans;
mod streaming;
