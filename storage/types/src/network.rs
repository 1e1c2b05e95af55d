//! The values of `inet` and `cidr`.
//!
//! The stored form is the family (4 or 6), the address with its host bits cleared, the prefix's length and the whole
//! address. Its bytes sort as PostgreSQL sorts the values.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Error, Result, SqlState, Type, text};

/// An address, and how many of its first bits name its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// 32 or 128.
    pub width: u8,
    pub address: u128,
    pub prefix: u8,
}

impl Network {
    /// `None` unless the octets are those of an address, and it has as many bits as the prefix.
    pub fn of_octets(octets: &[u8], prefix: u8) -> Option<Network> {
        let width = [32, 128].into_iter().find(|width| usize::from(*width) == 8 * octets.len())?;
        let address = octets.iter().fold(0, |address, octet| address << 8 | u128::from(*octet));
        (prefix <= width).then_some(Network { width, address, prefix })
    }

    pub fn parse(written: &str, ty: &Type) -> Result<Network> {
        let invalid = || text::invalid(&ty.name(), written);
        let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'));
        let (address, prefix) = match written.split_once('/') {
            Some((address, prefix)) => (address, Some(number(prefix).ok_or_else(invalid)?)),
            None => (written, None),
        };
        let mut octets: Vec<u8> = match address.parse::<Ipv6Addr>() {
            Ok(address) => address.octets().into(),
            Err(_) if let (Type::Cidr, Some(("0", digits))) = (ty, address.split_once(['x', 'X'])) => {
                hexadecimal_octets(digits).ok_or_else(invalid)?
            }
            Err(_) => {
                let dotted = address.strip_suffix('.').filter(|_| *ty == Type::Inet).unwrap_or(address);
                dotted.split('.').map(number).collect::<Option<_>>().ok_or_else(invalid)?
            }
        };
        let prefix =
            prefix.or_else(|| (*ty == Type::Cidr && octets.len() < 4).then(|| class_prefix(&octets)));
        match (octets.len(), prefix, ty) {
            (1..=3, _, Type::Cidr) => octets.resize(4, 0),
            (given @ 1..=3, Some(prefix), _) if usize::from(prefix / 8) <= given => octets.resize(4, 0),
            (5.., ..) if !address.contains(':') => return Err(invalid()),
            _ => {}
        }
        Network::of_octets(&octets, prefix.unwrap_or(8 * octets.len() as u8)).ok_or_else(invalid)?.fit(ty)
    }

    /// A `cidr` may have no host bits.
    pub fn fit(self, ty: &Type) -> Result<Network> {
        if *ty == Type::Cidr && self != self.without_host() {
            return Err(Error::new(
                SqlState::INVALID_TEXT_REPRESENTATION,
                format!("invalid cidr value: \"{self}\""),
            )
            .detail("Value has bits set to right of mask."));
        }
        Ok(self)
    }

    pub fn family(self) -> u8 {
        if self.width == 32 { 4 } else { 6 }
    }

    pub fn host_mask(self) -> u128 {
        u128::MAX.checked_shr((128 - self.width + self.prefix).into()).unwrap_or(0)
    }

    pub fn without_host(self) -> Network {
        Network { address: self.address & !self.host_mask(), ..self }
    }

    pub fn octets(self) -> impl Iterator<Item = u8> {
        self.address.to_be_bytes().into_iter().skip(16 - usize::from(self.width / 8))
    }

    /// The address alone.
    pub fn host(self) -> String {
        let last_four = Ipv4Addr::from_bits(self.address as u32);
        match self.width {
            32 => last_four.to_string(),
            _ if (1 << 16..1 << 32).contains(&self.address) => format!("::{last_four}"),
            _ => Ipv6Addr::from_bits(self.address).to_string(),
        }
    }

    pub fn encode(self) -> Vec<u8> {
        let network = self.without_host().octets().chain([self.prefix]);
        [self.family()].into_iter().chain(network).chain(self.octets()).collect()
    }

    pub fn decode(stored: &[u8]) -> Network {
        let middle = stored.len() / 2;
        Network::of_octets(&stored[middle + 1..], stored[middle]).expect("`encode` wrote it")
    }
}

/// A last digit without a partner is the high half of its octet.
fn hexadecimal_octets(digits: &str) -> Option<Vec<u8>> {
    let halves: Vec<u32> = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    let octets = halves.chunks(2).map(|pair| (pair[0] << 4 | pair.get(1).unwrap_or(&0)) as u8);
    (!halves.is_empty()).then(|| octets.collect())
}

/// The prefix of a short address that gives none: that of its class, or long enough for all its octets.
fn class_prefix(octets: &[u8]) -> u8 {
    let of_class = match octets {
        [224] => return 4,
        [240..=255, ..] => 32,
        [192..224, ..] => 24,
        [128..192, ..] => 16,
        _ => 8,
    };
    of_class.max(8 * octets.len() as u8)
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Network {
        match address.to_canonical() {
            IpAddr::V4(address) => Network { width: 32, address: address.to_bits().into(), prefix: 32 },
            IpAddr::V6(address) => Network { width: 128, address: address.to_bits(), prefix: 128 },
        }
    }
}

/// As a `cidr` is written.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.host(), self.prefix)
    }
}
