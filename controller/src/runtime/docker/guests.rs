//! The guests that a controller holds, and which of them an engine's CPU can run.

use bytes::Bytes;
use sandgate_proto::{Failure, v1::ErrorReason};

use crate::runtime::cpu::Cpu;

pub enum Guests {
    Embedded(&'static [&'static [u8]]),
    /// The file that `guest_binary` names.
    Configured(Bytes),
}

impl Guests {
    /// Where the engine's CPU is unknown, or a guest is no ELF file, the engine gets to try it.
    pub fn pick(&self, architecture: &str) -> Result<Bytes, Failure> {
        let guests = match self {
            Self::Embedded(guests) => guests.iter().copied().map(Bytes::from_static).collect(),
            Self::Configured(guest) => vec![guest.clone()],
        };
        let cpu = Cpu::named(architecture);
        let machine = cpu.and_then(|cpu| cpu.elf_machine);
        let fits = |guest: &&Bytes| {
            elf_machine(guest)
                .zip(machine)
                .is_none_or(|(of_guest, of_engine)| of_guest == of_engine)
        };
        if let Some(guest) = guests.iter().find(fits) {
            return Ok(guest.clone());
        }
        let wanted = cpu.map_or(architecture, |cpu| cpu.rust_name);
        let held = guests.iter().map(|guest| cpu_name(guest)).collect::<Vec<_>>().join(" and ");
        let message = match self {
            Self::Embedded(_) => format!(
                "the engine's CPU is {wanted}, and this controller holds a guest only for {held}. \
                 Build it with SANDGATE_EMBED_CPUS={wanted}, or name a guest for {wanted} as \
                 guest_binary under [sandboxes]. A release holds guests for x86_64 and aarch64"
            ),
            Self::Configured(_) => format!(
                "the engine's CPU is {wanted}, and guest_binary (or SANDGATE_GUEST_BINARY) names \
                 a guest for {held}. Name one for {wanted}, or leave it out to use a built-in one"
            ),
        };
        Err(Failure::new(ErrorReason::Unsupported, message))
    }
}

fn elf_machine(binary: &[u8]) -> Option<u16> {
    const BIG_ENDIAN: u8 = 2;
    let header = binary.first_chunk::<20>().filter(|header| header.starts_with(b"\x7fELF"))?;
    let (byte_order, machine) = (header[5], [header[18], header[19]]);
    Some(match byte_order {
        BIG_ENDIAN => u16::from_be_bytes(machine),
        _ => u16::from_le_bytes(machine),
    })
}

fn cpu_name(binary: &[u8]) -> &'static str {
    elf_machine(binary).and_then(Cpu::of_elf_machine).map_or("another CPU", |cpu| cpu.rust_name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const X86: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0";
    const ARM: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0";
    const S390: &[u8] = b"\x7fELF\x02\x02\x01\0\0\0\0\0\0\0\0\0\0\x02\0\x16";

    #[test]
    fn the_engines_cpu_picks_the_guest_under_either_of_its_names() {
        let guests = Guests::Embedded(&[X86, ARM, S390]);
        for (architecture, expected) in
            [("x86_64", X86), ("amd64", X86), ("aarch64", ARM), ("arm64", ARM), ("s390x", S390)]
        {
            assert_eq!(guests.pick(architecture).unwrap(), expected, "{architecture}");
        }
    }

    #[test]
    fn a_cpu_with_no_guest_is_refused_with_the_remedy() {
        let embedded = Guests::Embedded(&[X86]).pick("arm64").unwrap_err().message;
        assert!(embedded.contains("only for x86_64"), "{embedded}");
        assert!(embedded.contains("SANDGATE_EMBED_CPUS=aarch64"), "{embedded}");
        let configured = Guests::Configured(ARM.into()).pick("x86_64").unwrap_err().message;
        assert!(configured.contains("names a guest for aarch64"), "{configured}");
    }

    #[test]
    fn what_cannot_be_judged_is_left_to_the_engine() {
        for architecture in ["armv8l", "arm"] {
            assert_eq!(Guests::Embedded(&[ARM, X86]).pick(architecture).unwrap(), ARM);
        }
        let script = Bytes::from_static(b"#!/usr/bin/env python3\nprint()\n");
        assert_eq!(Guests::Configured(script.clone()).pick("aarch64").unwrap(), script);
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_only_a_whole_elf_header_names_a_cpu(rest: Vec<u8>, is_elf: bool) {
            let binary = [if is_elf { b"\x7fELF" } else { b"#!/b" }, rest.as_slice()].concat();
            prop_assert_eq!(elf_machine(&binary).is_some(), is_elf && binary.len() >= 20);
        }
    }
}
