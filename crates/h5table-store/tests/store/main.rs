//! The store, through its public interface.

mod crashes;
mod objects;
mod sharing;
mod simulated;
mod snapshots;
mod support;
mod transactions;
