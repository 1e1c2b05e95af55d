//! Spawn, clock and disk on glommio, or on tokio where io_uring is forbidden.
