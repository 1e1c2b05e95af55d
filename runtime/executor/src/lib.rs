//! Operators and pipelines.
