//! The meter, driven through a node's day with the time passed in.

mod attribution;
mod lifetimes;
mod scene;
