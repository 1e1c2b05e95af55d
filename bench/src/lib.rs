//! Benchmark workloads, the engines that run them, and the reports that compare those.

pub mod answer;
pub mod chart;
pub mod cluster;
pub mod engines;
pub mod measure;
pub mod report;
pub mod suites;
pub mod tls;
