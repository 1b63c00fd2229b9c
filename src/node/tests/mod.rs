//! The node's rules, tried through its inputs and its snapshot, on a clock that the test moves.

mod claims;
mod events;
mod health;
mod holders;
mod labels;
mod modes;
mod node;
mod occupancy;
mod offers;
mod shares;
mod start;
mod withdrawal;
