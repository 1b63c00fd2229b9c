//! The node's side of DRA: what its ResourceSlice lists, who holds what by a claim, and what a claim's containers get.

mod holders;
mod preparation;
mod slice;

pub use holders::PodClaims;
pub use preparation::{CLAIM_KIND, ClaimRefusal, Preparation, Prepared};
pub use slice::{lists_any_of, slice_devices};
