//! Time zones. The rules are those built into the program, so that every host has the same.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::calendar::{self, CYCLE_DAYS, DAY, SECOND, UNIX_SECONDS};
use crate::{Error, Result, SqlState, text};

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Abbreviations, and the minutes by which each is ahead of UTC.
#[rustfmt::skip]
const ABBREVIATIONS: &[(i64, &str)] = &[
    (0, "z utc gmt ut uct zulu wet azost egst"), (60, "cet bst met mez wat wetdst"),
    (120, "cest eet ist mest mesz sast bdst cetdst metdst"), (180, "eest eat idt fet eetdst"), (210, "irt"),
    (240, "msd mut ret sct"), (270, "aft"), (300, "pkt uzt must mvt tft tjt"), (345, "npt"),
    (360, "almt bdt btt kgst pkst uzst xjt yekst"), (390, "mmt"), (420, "ict almst cxt wast"),
    (480, "awst hkt myt pht bnt bort cct wadt"), (525, "acwst"), (540, "jst kst awsst jayt pwt ulast wdt"),
    (570, "acst cast"), (600, "aest chut ddut kdt ligt mpt pgt trut yapt"), (630, "acdt acsst cadt lhst sadt"),
    (660, "aedt aesst pont vut"), (720, "nzst nzt fjt gilt mht tvt wakt wft"), (765, "chast"),
    (780, "nzdt fjst tot"), (825, "chadt"), (-60, "azot egt fnst"), (-120, "brst fnt pmdt uyst wgst"),
    (-150, "ndt"), (-180, "adt brt uyt bra clst gft pmst pyst wgt"), (-210, "nst nft"), (-240, "ast edt amt bot"),
    (-300, "est cdt cot pet act"), (-360, "cst mdt galt"), (-420, "mst pdt"), (-480, "pst akdt"),
    (-540, "akst gamt"), (-570, "mart"), (-600, "hst taht"),
];

/// Abbreviations whose offset has changed over the years, by the zone that says how.
const CHANGING: &str = "America/Argentina/Buenos_Aires art arst, America/Santiago clt, America/Guyana gyt, \
    America/Asuncion pyt, America/Caracas vet, Antarctica/Davis davt, Antarctica/Mawson mawt, Asia/Yerevan amst, \
    Asia/Anadyr anat anast, Asia/Baku azt azst, Asia/Tbilisi get gest, Asia/Irkutsk irkt irkst, Asia/Bishkek kgt, \
    Asia/Krasnoyarsk krat krast, Asia/Colombo lkt, Asia/Magadan magt magst, Asia/Novosibirsk novt novst, \
    Asia/Omsk omst omsst, Asia/Kamchatka pett petst, Asia/Singapore sgt, Asia/Ashgabat tmt, Asia/Ulaanbaatar ulat, \
    Asia/Vladivostok vlat vlast, Asia/Yakutsk yakt yakst, Asia/Yekaterinburg yekt, Atlantic/Stanley fkt fkst, \
    Australia/Lord_Howe lhdt, Europe/Moscow msk, Europe/Volgograd volt, Indian/Chagos iot, Pacific/Rarotonga ckt, \
    Pacific/Easter east easst, Pacific/Kosrae kost, Pacific/Kiritimati lint, Pacific/Niue nut, Pacific/Fakaofo tkt";

/// The most hours in an offset that is written as a number.
const MAX_OFFSET_HOURS: i64 = 167;

/// Cheap to clone. The default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Zone {
    name: Option<Arc<str>>,
    rules: Option<TimeZone>,
    /// Without rules, the microseconds by which the zone is ahead of UTC.
    offset: i64,
    /// The zone is only what this abbreviation has meant in its rules, so it has no summer time.
    meaning: Option<&'static str>,
}

impl Zone {
    pub fn fixed(offset: i64) -> Zone {
        Zone { offset, ..Zone::default() }
    }

    /// The zone for a value of the `TimeZone` setting. Fails with 22023.
    pub fn named(name: &str) -> Result<Zone> {
        thread_local! {
            static LAST: RefCell<(String, Zone)> = RefCell::default();
        }
        if name.is_empty() || name == "UTC" {
            return Ok(Zone::default());
        }
        LAST.with_borrow_mut(|last| {
            if last.0 != name {
                let zone = Zone::of_hours(name).or_else(|| Zone::of_rules(name)).ok_or_else(|| {
                    let message = format!("invalid value for parameter \"TimeZone\": \"{name}\"");
                    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                })?;
                *last = (name.to_owned(), zone);
            }
            Ok(last.1.clone())
        })
    }

    /// The zone for a name in a timestamp or in `AT TIME ZONE`, which may be an abbreviation. Fails with 22023.
    pub fn find(name: &str) -> Result<Zone> {
        let listed =
            |(_, names): &&(i64, &str)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
        let abbreviated =
            ABBREVIATIONS.iter().find(listed).map(|(minutes, _)| Zone::fixed(minutes * 60 * SECOND));
        abbreviated.or_else(|| Zone::of_changing(name)).or_else(|| Zone::of_rules(name)).ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("time zone \"{name}\" not recognized"))
        })
    }

    fn of_changing(name: &str) -> Option<Zone> {
        CHANGING.split(", ").find_map(|entry| {
            let (zone, names) = entry.split_once(' ')?;
            let name = names.split(' ').find(|known| known.eq_ignore_ascii_case(name))?;
            // The rules now call the others by their offsets.
            Some(Zone { meaning: matches!(name, "msk" | "lhdt").then_some(name), ..Zone::of_rules(zone)? })
        })
    }

    /// The offset that the abbreviation had last at an instant, or else first.
    fn offset_meant(rules: &TimeZone, abbreviation: &str, at: Timestamp) -> Offset {
        let after = at.checked_add(jiff::SignedDuration::from_secs(1)).unwrap_or(at);
        let mut changes = rules.preceding(after).chain(rules.following(at));
        changes
            .find(|change| change.abbreviation().eq_ignore_ascii_case(abbreviation))
            .map_or(Offset::UTC, |change| change.offset())
    }

    /// The names of all zones that have rules.
    pub fn names() -> Vec<String> {
        DATABASE.available().map(|name| name.as_str().to_owned()).collect()
    }

    /// A plain number counts hours east.
    fn of_hours(name: &str) -> Option<Zone> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() <= MAX_OFFSET_HOURS as f64)?;
        let offset = (hours * 3600.0) as i64 * SECOND;
        let written = offset_text(offset);
        let name = format!("<{written}>{}{}", if offset < 0 { '+' } else { '-' }, &written[1..]);
        Some(Zone { name: Some(name.into()), offset, ..Zone::default() })
    }

    /// A name from the database, or a POSIX zone, whose offsets count hours west.
    fn of_rules(name: &str) -> Option<Zone> {
        if let Some(rules) = DATABASE.get(name).ok().filter(|rules| !rules.is_unknown()) {
            let name = rules.iana_name().unwrap_or(name);
            let rules = Some(rules.clone()).filter(|_| !matches!(name, "UTC" | "Etc/UTC"));
            return Some(Zone { name: Some(name.into()), rules, ..Zone::default() });
        }
        let upper: Arc<str> = name.to_ascii_uppercase().into();
        let west = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()),
        };
        if let Some(west) = parse_offset(west) {
            return Some(Zone { name: Some(upper), offset: -west, ..Zone::default() });
        }
        let rules =
            TimeZone::posix(&upper).or_else(|_| TimeZone::posix(&format!("{upper},M3.2.0,M11.1.0"))).ok()?;
        Some(Zone { name: Some(upper), rules: Some(rules), ..Zone::default() })
    }

    /// The name as `SHOW` gives it.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("UTC")
    }

    pub fn is_utc(&self) -> bool {
        self.rules.is_none() && self.offset == 0
    }

    /// The microseconds by which the zone is ahead of UTC at an instant.
    #[inline]
    pub fn offset_at(&self, instant: i64) -> i64 {
        match (&self.rules, self.meaning) {
            (None, _) => self.offset,
            (Some(rules), None) => micros(rules.to_offset(within_rules(instant))),
            (Some(rules), Some(name)) => micros(Zone::offset_meant(rules, name, within_rules(instant))),
        }
    }

    /// The offset for a reading of the clock. If a change of offset skips or repeats it, the later instant wins.
    pub fn offset_of_local(&self, local: i64) -> i64 {
        let Some(rules) = &self.rules else { return self.offset };
        let offset = match rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(local))).offset()
        {
            AmbiguousOffset::Unambiguous { offset } => micros(offset),
            AmbiguousOffset::Gap { before, .. } => micros(before),
            AmbiguousOffset::Fold { after, .. } => micros(after),
        };
        if self.meaning.is_some() { self.offset_at(local.saturating_sub(offset)) } else { offset }
    }

    /// What the zone's clocks read at an instant.
    #[inline]
    pub fn to_local(&self, instant: i64) -> i64 {
        if calendar::is_finite(instant) { instant.saturating_add(self.offset_at(instant)) } else { instant }
    }

    #[inline]
    pub fn to_instant(&self, local: i64) -> Result<i64> {
        if !calendar::is_finite(local) {
            return Ok(local);
        }
        calendar::checked_timestamp(local.checked_sub(self.offset_of_local(local)))
    }

    pub fn abbreviation(&self, instant: i64) -> String {
        match (&self.rules, self.name().strip_prefix('<')) {
            (Some(rules), _) => rules.to_offset_info(within_rules(instant)).abbreviation().to_owned(),
            (None, Some(quoted)) => quoted.split('>').next().unwrap_or_default().to_owned(),
            (None, None) => {
                let name = self.name().trim_start_matches("Etc/");
                name.chars().take_while(char::is_ascii_alphabetic).collect()
            }
        }
    }
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// An instant with the same offset, in the years that the library handles.
fn within_rules(instant: i64) -> Timestamp {
    const CYCLE: i64 = CYCLE_DAYS * (DAY / SECOND);
    let seconds = instant.div_euclid(SECOND);
    let seconds = if seconds >= 2 * CYCLE { seconds % CYCLE + CYCLE } else { seconds.max(-20 * CYCLE) };
    Timestamp::from_second(seconds + UNIX_SECONDS).unwrap_or_default()
}

/// Reads `[sign]hours[:minutes[:seconds]]`.
fn parse_offset(written: &str) -> Option<i64> {
    let (negative, rest) = text::split_sign(written);
    let (mut parts, mut seconds) = (rest.split(':'), 0);
    for ((unit, most), part) in [(3600, MAX_OFFSET_HOURS), (60, 59), (1, 59)].into_iter().zip(&mut parts) {
        seconds += unit * part.parse::<i64>().ok().filter(|count| (0..=most).contains(count))?;
    }
    parts.next().is_none().then_some(if negative { -seconds } else { seconds } * SECOND)
}

/// An offset as a timestamp shows it: `+05:30`, `-08`.
pub fn offset_text(offset: i64) -> String {
    let mut out = Vec::new();
    text::datetime::write_offset(offset, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}
