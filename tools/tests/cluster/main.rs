//! End-to-end tests: each starts real processes through the `damson` command, and talks to them as a client.

mod cases;
mod commands;
mod expand;
mod failover;
mod harness;
mod network;
mod slt;
mod tpch;
