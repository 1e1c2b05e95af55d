//! Messages between master and hosts, and cluster settings.
