//! One line of results, and whether it meets its targets.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    /// Gigabytes a second, for work that moves this many bytes.
    Rate(usize),
    /// Nanoseconds for each of this many operations.
    Nanoseconds(usize),
    /// Microseconds for each of this many operations.
    Microseconds(usize),
    /// Values that are reported as they are given, under this name. More is better.
    More(&'static str),
    /// As `More`, where less is better.
    Less(&'static str),
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Rate(_) => "GB/s",
            Self::Nanoseconds(_) => "ns",
            Self::Microseconds(_) => "us",
            Self::More(name) | Self::Less(name) => name,
        }
    }

    fn convert(self, seconds: f64) -> f64 {
        match self {
            Self::Rate(bytes) => bytes as f64 / seconds / 1e9,
            Self::Nanoseconds(count) => seconds * 1e9 / count as f64,
            Self::Microseconds(count) => seconds * 1e6 / count as f64,
            Self::More(_) | Self::Less(_) => seconds,
        }
    }
}

/// `Row::new("upload", Unit::Rate(bytes), ours).peer(peer).ceiling(raw).beats_peer(4.5)`,
/// with the measurements in seconds.
#[derive(Clone)]
pub(crate) struct Row {
    job: String,
    unit: Unit,
    ours: f64,
    peer: Option<f64>,
    ceiling: Option<f64>,
    peer_target: Option<f64>,
    ceiling_target: Option<f64>,
    limit: Option<f64>,
}

impl Row {
    pub(crate) const HEADER: &str = "job                                ours       peer    ceiling unit   against the peer, and the ceiling";

    pub(crate) fn new(job: impl Into<String>, unit: Unit, ours: f64) -> Self {
        let job = job.into();
        Self {
            job,
            unit,
            ours,
            peer: None,
            ceiling: None,
            peer_target: None,
            ceiling_target: None,
            limit: None,
        }
    }

    pub(crate) fn peer(mut self, peer: impl Into<Option<f64>>) -> Self {
        self.peer = peer.into();
        self
    }

    pub(crate) fn ceiling(mut self, ceiling: impl Into<Option<f64>>) -> Self {
        self.ceiling = ceiling.into();
        self
    }

    /// The target: at least `factor` times as fast as the peer.
    pub(crate) fn beats_peer(mut self, factor: f64) -> Self {
        self.peer_target = Some(factor);
        self
    }

    /// The target: at least `share` of the ceiling's speed.
    pub(crate) fn reaches(mut self, share: f64) -> Self {
        self.ceiling_target = Some(share);
        self
    }

    /// The target: no more than `limit`, in the unit that the row shows.
    pub(crate) fn at_most(mut self, limit: f64) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn renamed(mut self, name: impl FnOnce(&str) -> String) -> Self {
        self.job = name(&self.job);
        self
    }

    /// By what factor it meets its hardest target. Below 1, it misses.
    pub(crate) fn margin(&self) -> f64 {
        let against =
            |other: Option<f64>, target: Option<f64>| Some(self.speed_against(other?) / target?);
        let margins = [
            against(self.peer, self.peer_target),
            against(self.ceiling, self.ceiling_target),
            self.limit.map(|limit| limit / self.unit.convert(self.ours)),
        ];
        margins.into_iter().flatten().fold(f64::INFINITY, f64::min)
    }

    fn speed_against(&self, other: f64) -> f64 {
        if matches!(self.unit, Unit::More(_)) {
            self.ours / other
        } else {
            other / self.ours
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let value = |measured: Option<f64>| {
            measured.and_then(|measured| {
                format!("{:.4e}", self.unit.convert(measured))
                    .parse::<f64>()
                    .ok()
            })
        };
        json!({
            "job": self.job,
            "unit": self.unit.name(),
            "ours": value(Some(self.ours)),
            "peer": value(self.peer),
            "ceiling": value(self.ceiling),
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<28}", self.job)?;
        for measured in [Some(self.ours), self.peer, self.ceiling] {
            match measured {
                Some(measured) => write!(f, " {:>10.3}", self.unit.convert(measured))?,
                None => write!(f, " {:>10}", "-")?,
            }
        }
        write!(f, " {:<6}", self.unit.name())?;
        let comparisons = [
            (self.peer, self.peer_target, 1.0, 2, "x"),
            (self.ceiling, self.ceiling_target, 100.0, 1, "%"),
        ];
        for (other, target, scale, digits, sign) in comparisons {
            let Some(speed) = other.map(|other| self.speed_against(other)) else {
                continue;
            };
            write!(f, " {:.digits$}{sign}", speed * scale)?;
            if let Some(target) = target {
                let verdict = if speed >= target { "met" } else { "MISSED" };
                write!(f, " ({verdict}: {:.digits$}{sign})", target * scale)?;
            }
        }
        if let Some(limit) = self.limit {
            let is_met = self.unit.convert(self.ours) <= limit;
            let verdict = if is_met { "met" } else { "MISSED" };
            write!(f, " ({verdict}: at most {limit:.1})")?;
        }
        Ok(())
    }
}
