//! A profile chooses a spec's defaults. A field that the spec states wins.

use std::fmt;

/// What apt, sudo, useradd and work on other users' files need.
const DEV_CAPABILITIES: [&str; 7] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    #[default]
    Hardened,
    Dev,
}

impl Profile {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "" | "hardened" => Ok(Self::Hardened),
            "dev" => Ok(Self::Dev),
            _ => Err(format!("{text:?} is not a profile: write \"hardened\" or \"dev\"")),
        }
    }

    pub fn is_dev(self) -> bool {
        self == Self::Dev
    }

    pub fn capabilities(self) -> &'static [&'static str] {
        if self.is_dev() { &DEV_CAPABILITIES } else { &[] }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_dev() { "dev" } else { "hardened" })
    }
}
