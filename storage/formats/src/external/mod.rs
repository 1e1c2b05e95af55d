//! External tables. Each segment reads or writes its share of the files by itself, with blocking calls.
//!
//! A file's readers follow from its own name and size, never from the other files. So segments that list a
//! changing directory at different moments still read each of the other files exactly once.

mod scan;
mod sink;

use damson_types::{Error, Result, SqlState};
pub use scan::Scan;
pub use sink::Sink;

use crate::store::Location;

/// Where one segment stands among all.
#[derive(Clone)]
pub struct Site {
    pub segment: usize,
    /// For each segment, its host's name and that host's machine, as its address has it.
    pub hosts: Vec<(String, String)>,
    /// What the machine of this segment calls itself.
    pub machine_name: String,
}

impl Site {
    /// The segments that can reach a location. A path with no machine is on the machine of segment 0.
    fn segments_near(&self, location: &Location) -> Result<Vec<usize>> {
        let Some(wanted) = location.machine.as_deref() else { return Ok((0..self.hosts.len()).collect()) };
        let is_one_machine = self.hosts.iter().all(|(_, machine)| *machine == self.hosts[0].1);
        let is_unnamed = ["", "localhost", "127.0.0.1"].contains(&wanted)
            || (is_one_machine && wanted == self.machine_name);
        let named =
            self.hosts.iter().find(|(name, machine)| is_unnamed || name == wanted || machine == wanted);
        let (_, machine) = named.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_OBJECT, format!("no primary segment runs on \"{wanted}\""))
                .hint("A file:// location names a host of the cluster. `damson fileserver` serves files from elsewhere.")
        })?;
        Ok((0..self.hosts.len()).filter(|segment| self.hosts[*segment].1 == *machine).collect())
    }
}

#[cfg(test)]
mod tests;
