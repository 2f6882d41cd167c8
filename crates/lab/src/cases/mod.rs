//! The cases, in the groups that the ops come in. Sizes are awkward on purpose.

mod attention;
mod experts;
mod linear;
mod streams;

use crate::Case;
use crate::compare::{SUMS, Tolerance};

const CLOSE: Tolerance = Tolerance::OfRow(SUMS);

/// Every case. The mat-vec and the embedding meet every weight format; with `every_format`, so do the other matrix
/// kernels, which otherwise meet a few.
pub fn cases(every_format: bool) -> Vec<Case> {
    [linear::cases(every_format), streams::cases(), attention::cases(), experts::cases(every_format)].concat()
}
