//! Reliable UDP: the protocol, its drivers and its simulator.
