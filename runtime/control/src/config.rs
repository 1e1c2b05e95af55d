//! `cluster.toml`: what an administrator says of a cluster. Each process has a copy.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use damson_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::MASTER_NAME;
use crate::topology::MAX_SEGMENTS;

pub const FILE_NAME: &str = "cluster.toml";

const DEFAULT_HANG_SECONDS: u32 = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterConfig {
    /// On by default with two or more hosts.
    pub mirrors: Option<bool>,
    /// For each segment, cache and queries together. By default, a share of the machine's memory.
    pub memory: Option<ByteSize>,
    /// A disk or a core that gives no answer for this long counts as failed, until it does.
    pub hang_seconds: Option<NonZero<u32>>,
    /// Sends rows over UDP even between the segments of one host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force_udp: bool,
    #[serde(default)]
    pub master: MasterConfig,
    #[serde(default, rename = "host")]
    pub hosts: Vec<HostConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MasterConfig {
    /// Where clients connect.
    pub listen: Address,
    /// The administrator's role, and the first database.
    pub user: String,
    pub database: String,
    /// Whether clients must use TLS. By default they must, unless they come over loopback.
    pub require_tls: Option<bool>,
    /// PEM files for clients' TLS.
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// Where metrics and health are served over HTTP.
    pub metrics: Option<Address>,
}

impl Default for MasterConfig {
    fn default() -> MasterConfig {
        MasterConfig {
            listen: Address::loopback(5432),
            user: "damson".into(),
            database: "damson".into(),
            require_tls: None,
            tls_certificate: None,
            tls_key: None,
            metrics: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostConfig {
    pub name: String,
    /// The control port; segments take the UDP ports from there up. Port 0, for a host beside its master,
    /// takes any free ports at each start.
    pub address: Address,
    /// What the master and the other hosts call, if it is not `address`.
    pub advertise: Option<Address>,
    /// Its primaries, when all is well.
    pub segments: u16,
    /// The CPUs to run on, in order. By default, one for each segment.
    pub cores: Option<Vec<usize>>,
    pub memory: Option<ByteSize>,
    /// Segments are dealt to these directories in turn. By default they lie in the process's directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<PathBuf>,
    /// Moves its copies to the other hosts. They keep counting as its `segments`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retire: bool,
    /// The network interface on which to bypass the kernel with AF_XDP.
    pub xdp: Option<String>,
}

impl HostConfig {
    pub fn new(name: impl Into<String>, address: Address, segments: u16) -> HostConfig {
        let name = name.into();
        HostConfig {
            name,
            address,
            advertise: None,
            segments,
            cores: None,
            memory: None,
            data: vec![],
            retire: false,
            xdp: None,
        }
    }

    pub fn public_address(&self) -> &Address {
        self.advertise.as_ref().unwrap_or(&self.address)
    }
}

impl ClusterConfig {
    /// A cluster on this machine, with `segments` primaries in all.
    pub fn local(
        port: u16,
        hosts: u16,
        segments: u16,
        mirrors: bool,
        memory: Option<ByteSize>,
    ) -> Result<Self> {
        let host = |number: u16| {
            let share = segments / hosts + u16::from(number < segments % hosts);
            HostConfig::new(format!("sdw{}", number + 1), Address::loopback(0), share)
        };
        let master = MasterConfig { listen: Address::loopback(port), ..MasterConfig::default() };
        let hosts = (0..hosts).map(host).collect();
        let config =
            ClusterConfig { mirrors: Some(mirrors), memory, master, hosts, ..ClusterConfig::default() };
        config.check().map(|()| config)
    }

    pub fn load(path: &Path) -> Result<ClusterConfig> {
        let text = std::fs::read_to_string(path).map_err(|error| invalid(error.to_string()));
        let config = text.and_then(|text| ClusterConfig::parse(&text));
        config.map_err(|error| invalid(format!("{}: {error}", path.display())))
    }

    pub fn parse(text: &str) -> Result<ClusterConfig> {
        let config: ClusterConfig = toml::from_str(text).map_err(|error| invalid(error.to_string()))?;
        config.check().map(|()| config)
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|error| invalid(error.to_string()))
    }

    pub fn has_mirrors(&self) -> bool {
        self.mirrors.unwrap_or(self.hosts.len() > 1)
    }

    pub fn hang_limit(&self) -> Duration {
        Duration::from_secs(self.hang_seconds.map_or(DEFAULT_HANG_SECONDS, NonZero::get).into())
    }

    pub fn host(&self, name: &str) -> Option<&HostConfig> {
        self.hosts.iter().find(|host| host.name == name)
    }

    pub fn segment_count(&self) -> usize {
        self.hosts.iter().map(|host| usize::from(host.segments)).sum()
    }

    pub fn check(&self) -> Result<()> {
        let segments = self.segment_count();
        if !(1..=MAX_SEGMENTS).contains(&segments) {
            return Err(invalid(format!("a cluster has 1 to {MAX_SEGMENTS} segments, not {segments}"))
                .hint("Each [[host]] needs a name, an address and a number of segments."));
        }
        match self.hosts.iter().filter(|host| !host.retire).count() {
            0 => return Err(invalid("the last host cannot retire")),
            1 if self.has_mirrors() => {
                return Err(invalid("mirrors need two or more hosts that do not retire"));
            }
            _ => {}
        }
        let (mut names, mut addresses) = (HashSet::new(), HashSet::new());
        for host in &self.hosts {
            host.check()?;
            if !names.insert(&host.name) {
                return Err(invalid(format!("two hosts are named \"{}\"", host.name)));
            }
            if host.address.port != 0 && !addresses.insert(host.public_address()) {
                return Err(invalid(format!("two hosts have the address {}", host.public_address())));
            }
        }
        Ok(())
    }
}

impl HostConfig {
    fn check(&self) -> Result<()> {
        let fault = |what: &str| Err(invalid(format!("host \"{}\": {what}", self.name)));
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !self.name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !self.name.chars().all(plain) {
            return fault("a name has letters, digits, '-', '_' and '.', and starts with a letter or digit");
        }
        if self.name == MASTER_NAME || self.name.ends_with(".toml") {
            return fault("that name is reserved");
        }
        if self.public_address().machine.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified()) {
            return fault("nobody can call that address; set `advertise` to one that they can");
        }
        if self.cores.as_ref().is_some_and(Vec::is_empty) {
            return fault("`cores` is empty");
        }
        if self.cores.as_ref().is_some_and(|cores| cores.iter().collect::<HashSet<_>>().len() < cores.len()) {
            return fault("`cores` names a CPU twice");
        }
        Ok(())
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
}

/// `name:port`, `10.0.0.1:port` or `[::1]:port`.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub machine: String,
    pub port: u16,
}

impl Address {
    pub fn loopback(port: u16) -> Address {
        Address { machine: "127.0.0.1".into(), port }
    }

    /// The form that `bind` and `connect` take.
    pub fn pair(&self) -> (&str, u16) {
        (&self.machine, self.port)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address> {
        let parse = || {
            let (machine, port) = text.rsplit_once(':')?;
            let machine = match machine.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']')?,
                None if machine.contains(':') => return None,
                None => machine,
            };
            let port = port.parse().ok().filter(|_| !machine.is_empty())?;
            Some(Address { machine: machine.into(), port })
        };
        parse().ok_or_else(|| invalid(format!("\"{text}\" is not like \"10.0.0.1:6000\" or \"[::1]:6000\"")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.machine.contains(':') {
            true => write!(f, "[{}]:{}", self.machine, self.port),
            false => write!(f, "{}:{}", self.machine, self.port),
        }
    }
}

/// `256MB` and the like. Units are powers of 1,024, as in PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ByteSize(pub u64);

const UNITS: [(&str, u32); 5] = [("TB", 40), ("GB", 30), ("MB", 20), ("kB", 10), ("B", 0)];

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<ByteSize> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim_end().to_ascii_uppercase().replace("IB", "B");
        let known = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&unit) || name[..1] == unit);
        let bytes = number.trim().parse::<f64>().ok().zip(known);
        match bytes.map(|(number, (_, shift))| number * (1u64 << shift) as f64) {
            Some(bytes) if (1.0..1e18).contains(&bytes) => Ok(ByteSize(bytes as u64)),
            _ => Err(invalid(format!("\"{text}\" is not a size like \"256MB\" or \"4GB\""))),
        }
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = UNITS.into_iter().find(|&(_, shift)| self.0.trailing_zeros() >= shift);
        let (unit, shift) = whole.unwrap_or(("B", 0));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<$name> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Address, ByteSize);

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "[[host]]\nname = 'a'\naddress = '[::1]:6000'\nsegments = 2\n";

    #[test]
    fn a_local_cluster_survives_its_file() {
        let config = ClusterConfig::local(5432, 2, 3, true, Some("1.5GB".parse().unwrap())).unwrap();
        assert_eq!(config.hosts.iter().map(|host| host.segments).collect::<Vec<_>>(), [2, 1]);
        assert_eq!(config.memory, Some(ByteSize(3 << 29)));
        assert_eq!(ClusterConfig::parse(&config.to_toml().unwrap()).unwrap(), config);
    }

    #[test]
    fn mirrors_are_on_from_two_hosts() {
        assert!(!ClusterConfig::parse(HOST).unwrap().has_mirrors());
        let second = HOST.replace("'a'", "'b'").replace("6000", "7000");
        assert!(ClusterConfig::parse(&format!("{HOST}{second}")).unwrap().has_mirrors());
    }

    #[test]
    fn faults_are_named() {
        for (text, words) in [
            (format!("{HOST}colour = 1"), "line 5"),
            (format!("{HOST}memory = '12'"), "not a size"),
            (format!("mirrors = true\n{HOST}"), "two or more hosts"),
            (HOST.repeat(2), "two hosts are named"),
            (HOST.replace("[::1]:6000", "sdw1"), "line 3"),
            (HOST.replace("[::1]", "0.0.0.0"), "advertise"),
            (HOST.replace("'a'", "'../a'"), "a name has"),
            (String::new(), "not 0"),
        ] {
            let error = ClusterConfig::parse(&text).unwrap_err().to_string();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
