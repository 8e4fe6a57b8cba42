use std::fmt;

/// A CUDA version, such as 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u32);

impl Version {
    /// The version `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(
            major
                .saturating_mul(1000)
                .saturating_add(minor.saturating_mul(10)),
        )
    }

    /// Converts from the driver's encoding, in which 12.4 is 12040.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// The driver's encoding, in which 12.4 is 12040.
    pub const fn as_raw(self) -> u32 {
        self.0
    }

    /// The major version, such as 12 for 12.4.
    pub const fn major(self) -> u32 {
        self.0 / 1000
    }

    /// The minor version, such as 4 for 12.4.
    pub const fn minor(self) -> u32 {
        self.0 % 1000 / 10
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major(), self.minor())
    }
}
