//! The names of CPUs, which differ among images, kernels and Rust's targets.

pub struct Cpu {
    /// Go's name, which images, Podman and a node's label use.
    pub name: &'static str,
    /// As in Rust's targets.
    pub rust_name: &'static str,
    /// Other spellings that an engine takes.
    aliases: &'static [&'static str],
    /// None for a 32-bit CPU, since such an engine may run on a 64-bit kernel.
    pub elf_machine: Option<u16>,
}

static CPUS: [Cpu; 7] = [
    Cpu { name: "amd64", rust_name: "x86_64", aliases: &["x86-64"], elf_machine: Some(62) },
    Cpu { name: "arm64", rust_name: "aarch64", aliases: &[], elf_machine: Some(183) },
    Cpu { name: "arm", rust_name: "arm", aliases: &["armhf"], elf_machine: None },
    Cpu { name: "386", rust_name: "i686", aliases: &["i386"], elf_machine: None },
    Cpu { name: "ppc64le", rust_name: "powerpc64le", aliases: &[], elf_machine: Some(21) },
    Cpu { name: "riscv64", rust_name: "riscv64gc", aliases: &[], elf_machine: Some(243) },
    Cpu { name: "s390x", rust_name: "s390x", aliases: &[], elf_machine: Some(22) },
];

impl Cpu {
    pub fn named(name: &str) -> Option<&'static Self> {
        CPUS.iter()
            .find(|cpu| [cpu.name, cpu.rust_name].contains(&name) || cpu.aliases.contains(&name))
    }

    pub fn of_elf_machine(machine: u16) -> Option<&'static Self> {
        CPUS.iter().find(|cpu| cpu.elf_machine == Some(machine))
    }
}
