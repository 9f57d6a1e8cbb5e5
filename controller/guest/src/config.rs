//! The configuration, which arrives in one variable.

use std::{env, io};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use sandgate_proto::guest::{CONFIG_VARIABLE, GuestConfig};

use crate::pod_user;

pub fn load() -> io::Result<GuestConfig> {
    let text = env::var(CONFIG_VARIABLE).map_err(|_| {
        io::Error::other(format!(
            "{CONFIG_VARIABLE} is not set: this program is started by sandgate-controller"
        ))
    })?;
    let damaged = || io::Error::other(format!("{CONFIG_VARIABLE} is damaged"));
    let bytes = STANDARD.decode(text).map_err(|_| damaged())?;
    let mut config = GuestConfig::decode(bytes.as_slice()).map_err(|_| damaged())?;
    pod_user::prepare(&mut config)?;
    Ok(config)
}
