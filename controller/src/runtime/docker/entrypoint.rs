//! Reads an image's ENTRYPOINT, CMD and STOPSIGNAL.

use bollard::models::ImageConfig;
use sandgate_proto::Failure;

use crate::{runtime::Entrypoint, spec::Startup};

/// Linux's signals from 1 on, which are the same on x86-64 and arm64.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
const SIGTERM: i32 = 15;
const SIGRTMIN: i32 = 34;
const SIGRTMAX: i32 = 64;

/// None if the spec does not ask for it.
pub fn resolve(startup: &Startup, image: &ImageConfig) -> Result<Option<Entrypoint>, Failure> {
    if !startup.runs_entrypoint {
        return Ok(None);
    }
    let [entrypoint, cmd] = [&image.entrypoint, &image.cmd].map(|argv| argv.as_deref());
    let argv = startup.resolve(entrypoint.unwrap_or_default(), cmd.unwrap_or_default())?;
    let name = image.stop_signal.as_deref().unwrap_or_default();
    let stop_signal = signal_number(name).ok_or_else(|| {
        Failure::invalid("image", format!("its STOPSIGNAL {name:?} is no signal: build it anew"))
    })?;
    Ok(Some(Entrypoint { argv, stop_signal }))
}

fn signal_number(text: &str) -> Option<i32> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let offset = |rest: &str| if rest.is_empty() { Some(0) } else { rest.parse::<i8>().ok() };
    let number = match name.split_at_checked(5) {
        _ if text.is_empty() => SIGTERM,
        Some(("RTMIN", rest)) => SIGRTMIN + i32::from(offset(rest)?),
        Some(("RTMAX", rest)) => SIGRTMAX + i32::from(offset(rest)?),
        _ => match SIGNALS.split(' ').zip(1..).find(|(known, _)| *known == name) {
            Some((_, number)) => number,
            None => name.parse().ok()?,
        },
    };
    (1..=SIGRTMAX).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_stop_signal_is_a_name_or_a_number() {
        for (text, number) in
            [("", 15), ("SIGINT", 2), ("quit", 3), ("SIGWINCH", 28), ("9", 9), ("SIGRTMIN+3", 37)]
        {
            assert_eq!(signal_number(text), Some(number), "{text}");
        }
        for text in ["SIG", "0", "65", "SIGRTMAX+1", "SIGNAL", "ééé"] {
            assert_eq!(signal_number(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_any_text_is_a_signal_in_range_or_is_refused(
            name in "(RTMIN|RTMAX|TERM|USR1|é)?[-+]?[0-9]{0,3}.?",
        ) {
            let found = signal_number(&name);
            prop_assert!(found.is_none_or(|number| (1..=SIGRTMAX).contains(&number)));
            prop_assert_eq!(signal_number(&name.to_ascii_lowercase()), found);
            if let Some(number) = found {
                prop_assert_eq!(signal_number(&number.to_string()), found);
            }
        }
    }
}
