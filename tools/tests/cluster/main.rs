//! End-to-end tests: each starts real processes through the `damson` command, and talks to them as a client.

mod backup;
mod cases;
mod commands;
mod crashes;
mod differential;
mod expand;
mod external;
mod failover;
mod harness;
mod hosts;
mod interleavings;
mod loading;
mod network;
mod protocol;
mod s3;
mod skew;
mod slt;
mod storage;
mod tpch;
mod watching;
