//! End-to-end tests: each starts real processes through the `damson` command, and talks to them as a client.

mod adaptive;
mod backup;
mod cases;
mod commands;
mod crashes;
mod differential;
mod expand;
mod external;
mod failover;
mod fuzz;
mod harness;
mod hosts;
mod interleavings;
mod loading;
mod network;
mod protocol;
mod raw;
mod s3;
mod sandbox;
mod skew;
mod slt;
mod soak;
mod storage;
mod tpch;
mod watching;
