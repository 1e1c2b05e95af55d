//! The SQL dialect and the binder.
