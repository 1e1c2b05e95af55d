//! Benchmark workloads, peers and reports.
