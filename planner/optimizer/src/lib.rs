//! Rewrites, estimates, join order, motions and slices.
