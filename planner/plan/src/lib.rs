//! Logical and sliced plans, and EXPLAIN.

pub mod explain;
pub mod logical;
pub mod partition;
pub mod report;
pub mod sliced;
pub mod window;
pub mod write;
