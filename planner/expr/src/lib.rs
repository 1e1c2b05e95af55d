//! Scalar and aggregate functions: signatures and their kernels.
