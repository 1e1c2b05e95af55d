//! Failover under seeded faults.
