//! Sessions, dispatch, commit, locks, fault detection and system views.
