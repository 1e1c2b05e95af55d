//! The host process: cores, slice tasks and mirroring.
