//! A container's name holds installation, owner and sandbox name: `sandgate.ID.OWNER.NAME`. So
//! the engine's own uniqueness settles races, and a rename hands a pool's sandbox to its owner.

use std::collections::HashMap;

use crate::{
    model::{Identity, Installation, Name},
    runtime::{INSTALLATION_LABEL, Owner, QualifiedName},
    spec::{CREATED_BY_LABEL, RESERVED_PREFIX},
};

/// No escaped identity can equal this, since its `_` is always followed by two hex digits.
const POOL: &str = "_pool";

pub fn prefix(installation: &Installation) -> String {
    format!("{RESERVED_PREFIX}{}.", installation.id())
}

pub fn container_name(installation: &Installation, qualified_name: &QualifiedName) -> String {
    let owner = qualified_name.identity().map_or_else(|| POOL.to_owned(), escape);
    format!("{}{owner}.{}", prefix(installation), qualified_name.name)
}

pub fn parse_container_name(
    installation: &Installation,
    container_name: &str,
) -> Option<QualifiedName> {
    let rest = container_name.trim_start_matches('/').strip_prefix(&prefix(installation))?;
    let (owner, name) = rest.split_once('.')?;
    let owner = if owner == POOL { Owner::Pool } else { Owner::Identity(unescape(owner)?) };
    Some(QualifiedName { owner, name: Name::parse(name).ok()? })
}

/// The labels on every container and volume of an installation.
pub fn labels(installation: &Installation) -> HashMap<String, String> {
    [(CREATED_BY_LABEL, "sandgate"), (INSTALLATION_LABEL, installation.id())]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

pub fn label_filter(installation: &Installation) -> HashMap<String, Vec<String>> {
    [("label".to_owned(), vec![format!("{INSTALLATION_LABEL}={}", installation.id())])].into()
}

fn escape(owner: &Identity) -> String {
    let escaped = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b'-' {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    owner.as_str().bytes().map(escaped).collect()
}

fn unescape(text: &str) -> Option<Identity> {
    let mut pieces = text.split('_');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Identity::parse(str::from_utf8(&bytes).ok()?).ok().filter(|owner| escape(owner) == text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn installation() -> Installation {
        Installation::new([7; 32]).with_id("abc")
    }

    #[test]
    fn released_names_never_change() {
        let owner = Identity::parse("spiffe://a.org/ci").unwrap();
        let qualified_name = QualifiedName::owned(&owner, Name::parse("box.1").unwrap());
        let expected = "sandgate.abc.spiffe_3a_2f_2fa_2eorg_2fci.box.1";
        assert_eq!(container_name(&installation(), &qualified_name), expected);
    }

    #[test]
    fn a_similar_name_is_not_ours() {
        for name in ["/sandgate.abcd.admin.box", "/my-sandgate.abc.admin.box", "/sandgate.abc.box"]
        {
            assert_eq!(parse_container_name(&installation(), name), None, "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_name_gives_back_its_owner_and_name(
            owner in "_pool|\\PC{1,20}",
            name in "[a-z0-9][a-z0-9_.-]{0,20}",
        ) {
            let owned = QualifiedName::owned(&Identity::parse(&owner).unwrap(), Name::parse(&name).unwrap());
            let name = container_name(&installation(), &owned);
            prop_assert_eq!(parse_container_name(&installation(), &name), Some(owned));
        }

        #[test]
        fn prop_no_two_container_names_parse_alike(rest in "[_ap6.1é]{0,10}") {
            let name = format!("sandgate.abc.{rest}");
            if let Some(qualified_name) = parse_container_name(&installation(), &name) {
                prop_assert_eq!(container_name(&installation(), &qualified_name), name);
            }
        }
    }
}
