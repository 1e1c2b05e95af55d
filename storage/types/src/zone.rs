//! Time zones.

use crate::Result;

/// Cheap to clone. The default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Zone {}

impl Zone {
    /// The zone for a value of the `TimeZone` setting. Fails with 22023.
    pub fn named(_name: &str) -> Result<Zone> {
        todo!()
    }

    /// The name as `SHOW` gives it.
    pub fn name(&self) -> &str {
        todo!()
    }
}
