//! Sessions, their locks and their settings.

use super::{Relation, Routine};

pub const RELATIONS: &[Relation] = &[];

pub const ROUTINES: &[Routine] = &[];
