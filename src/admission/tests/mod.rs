//! Admission as a whole, on a cluster that is described in `cluster`.

mod advice;
mod allowed_types;
mod children;
mod claims;
mod cluster;
mod default_shares;
mod engine_affinities;
mod flavors;
mod guard;
mod kinds;
mod limit_ranges;
mod limits;
mod names;
mod objects;
mod packing;
mod pools;
mod properties;
mod requests;
mod resource_names;
mod shares;
mod suspended_jobs;
mod time_slicing;
mod types;
mod updates;
mod waiting;
