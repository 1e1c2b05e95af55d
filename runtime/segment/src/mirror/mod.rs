//! Mirroring, beneath the engine: the primary repeats each write, sync and removal to the mirror, in order.
//!
//! So the mirror's directory is always one that the primary could have left in a crash, and promotion is opening
//! it. A session lasts for one round of one epoch. It starts by copying the files that the mirror lacks while new
//! writes flow too, and from its `Seal` on, each sync waits for both copies.

mod disk;
mod follow;
mod lead;
mod link;
mod wire;

pub use disk::MirroredDisk;
pub use follow::follow;
pub use lead::lead;
