//! Classifies the addresses that are not on the public internet. Nothing here dials.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Metadata,
    Loopback,
    LinkLocal,
    Private,
    Reserved,
}

/// From IANA's special-purpose registries and the clouds' manuals. The first match counts.
const RANGES: [(AddressClass, &[&str]); 5] = [
    (
        AddressClass::Metadata,
        &[
            "169.254.169.254/32", // most clouds
            "169.254.170.2/32",   // ECS task credentials
            "169.254.170.23/32",  // EKS pod identity
            "168.63.129.16/32",   // Azure's host agent
            "100.100.100.200/32", // Alibaba
            "192.0.0.192/32",     // Oracle
            "fd00:ec2::254/128",
            "fd00:ec2::23/128",
            "fd20:ce::254/128", // Google
        ],
    ),
    // Dialling the unspecified address reaches this machine.
    (AddressClass::Loopback, &["127.0.0.0/8", "0.0.0.0/32", "::/127"]),
    (AddressClass::LinkLocal, &["169.254.0.0/16", "fe80::/10"]),
    (
        AddressClass::Private,
        &[
            "10.0.0.0/8",
            "172.16.0.0/12",
            "192.168.0.0/16",
            "100.64.0.0/10",
            "fc00::/7",
            "fec0::/10",
        ],
    ),
    (
        AddressClass::Reserved,
        &[
            "0.0.0.0/8",
            "192.0.0.0/24",
            "192.0.2.0/24",
            "192.88.99.0/24",
            "198.18.0.0/15",
            "198.51.100.0/24",
            "203.0.113.0/24",
            "224.0.0.0/3",
            // All of IPv6 but 2000::/3.
            "::/3",
            "4000::/2",
            "8000::/1",
            "2001::/23", // Teredo among others
            "2001:db8::/32",
            "2002::/16", // 6to4
            "3fff::/20",
        ],
    ),
];

static NETWORKS: LazyLock<Vec<(AddressClass, IpNet)>> = LazyLock::new(|| {
    let parse = |range: &str| range.parse().expect("the table holds only ranges");
    RANGES
        .iter()
        .flat_map(|(class, ranges)| ranges.iter().map(move |range| (*class, parse(range))))
        .collect()
});

/// Refuses an address that is neither public nor in a granted range. A metadata service hands out
/// the host's credentials, so it is allowed only by its exact address, never by a wider range.
pub fn check(address: IpAddr, granted: &[IpNet]) -> Result<(), AddressClass> {
    let address = destination(address);
    let Some(&(class, _)) = NETWORKS.iter().find(|(_, network)| network.contains(&address)) else {
        return Ok(());
    };
    let grants = |range: &IpNet| match class {
        AddressClass::Metadata => *range == IpNet::from(address),
        _ => range.contains(&address),
    };
    if granted.iter().any(grants) { Ok(()) } else { Err(class) }
}

/// Unwraps the IPv4 address in an IPv4-mapped or NAT64 address.
fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

impl AddressClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Metadata => "cloud metadata",
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local",
            Self::Private => "private",
            Self::Reserved => "reserved",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use proptest::prelude::*;

    use super::*;

    fn classify(address: &str, granted: &[&str]) -> Result<(), AddressClass> {
        let granted: Vec<_> = granted.iter().map(|range| range.parse().unwrap()).collect();
        check(address.parse().unwrap(), &granted)
    }

    /// Near the edges of the ranges more often than chance would be.
    fn ipv4() -> impl Strategy<Value = Ipv4Addr> {
        let first = prop::sample::select(vec![0u8, 9, 10, 100, 127, 169, 172, 192, 198, 224, 255]);
        let second = prop::sample::select(vec![0u8, 15, 16, 31, 32, 63, 64, 127, 128, 168, 254]);
        let near = (first, second, any::<[u8; 2]>()).prop_map(|(a, b, [c, d])| [a, b, c, d]);
        prop_oneof![near, any::<[u8; 4]>()].prop_map(Ipv4Addr::from)
    }

    #[test]
    fn each_address_has_its_class() {
        use AddressClass::*;
        for (expected, addresses) in [
            (Err(Metadata), "169.254.169.254 168.63.129.16 fd00:ec2::254 64:ff9b::a9fe:a9fe"),
            (Err(Loopback), "127.0.0.1 127.255.0.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1"),
            (Err(LinkLocal), "169.254.0.1 fe80::1"),
            (Err(Private), "10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd12::1"),
            (Err(Reserved), "0.1.2.3 255.255.255.255 198.19.0.1 ff02::1 ::10.0.0.1"),
            (Err(Reserved), "2002:a00:1:: 2001::1 64:ff9b:1::1 ::ffff:0:10.0.0.1"),
            (Ok(()), "9.255.255.255 172.32.0.0 100.128.0.0 223.0.0.1 2a00::1 64:ff9b::11.0.0.1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(classify(address, &[]), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_range_grants_its_addresses_but_no_metadata_service() {
        assert_eq!(classify("10.1.2.3", &["10.1.0.0/16"]), Ok(()));
        assert_eq!(classify("10.2.2.3", &["10.1.0.0/16"]), Err(AddressClass::Private));
        assert_eq!(classify("::ffff:10.1.2.3", &["::/0"]), Err(AddressClass::Private));
        assert_eq!(classify("169.254.169.254", &["0.0.0.0/0"]), Err(AddressClass::Metadata));
        assert_eq!(classify("169.254.169.254", &["169.254.169.254/32"]), Ok(()));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_what_the_standard_library_calls_special_is_refused(address in ipv4()) {
            let is_special = address.is_loopback() || address.is_private() || address.is_link_local()
                || address.is_multicast() || address.is_broadcast() || address.is_documentation();
            prop_assert!(!is_special || check(address.into(), &[]).is_err());
        }

        #[test]
        fn prop_no_ipv6_form_hides_an_ipv4_address(address in ipv4()) {
            let bits = u128::from(address.to_bits());
            let classify = |bits| check(Ipv6Addr::from_bits(bits).into(), &[]);
            for same in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits] {
                prop_assert_eq!(classify(same), check(address.into(), &[]));
            }
            for tunnelled in [bits, 0x2002 << 112 | bits << 80, 0x2001 << 112 | bits] {
                prop_assert!(classify(tunnelled).is_err());
            }
        }
    }
}
