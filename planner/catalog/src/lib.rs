//! Tables, policies, roles and statistics as immutable values.
