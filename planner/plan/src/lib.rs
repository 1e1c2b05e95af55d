//! Logical and sliced plans, and EXPLAIN.
