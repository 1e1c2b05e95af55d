//! End-to-end tests: each starts real processes through the `damson` command, and talks to them as a client.

mod backup;
mod cases;
mod commands;
mod expand;
mod external;
mod failover;
mod harness;
mod loading;
mod network;
mod slt;
mod tpch;
