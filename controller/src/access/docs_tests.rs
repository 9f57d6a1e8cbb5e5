//! Checks that the manual's tables match the API and the policy.

use std::{collections::BTreeSet, fs, path::Path};

use prost_reflect::DescriptorPool;
use sandgate_proto::v1::{Capability, ErrorReason};

use super::{Policy, rpc};
use crate::model::Identity;

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)).unwrap()
}

/// The first two cells of each row of the tables whose first column has this heading.
fn rows(page: &str, heading: &str) -> BTreeSet<(String, String)> {
    let tables = page.split("\n\n").filter(|block| block.starts_with(&format!("| {heading} |")));
    let pair = |row: &str| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        (cells[1].to_owned(), cells[2].to_owned())
    };
    tables.flat_map(|table| table.lines().skip(2)).map(pair).collect()
}

#[test]
fn every_reason_is_listed_with_its_code() {
    let listed = rows(&page("errors.md"), "Reason").into_iter();
    let listed: BTreeSet<_> = listed.map(|(name, code)| (name, code.replace('_', ""))).collect();

    let pool = DescriptorPool::decode(sandgate_proto::DESCRIPTOR).unwrap();
    let reasons = pool.get_enum_by_name("sandgate.v1.ErrorReason").unwrap();
    let actual: BTreeSet<_> = (reasons.values().skip(1))
        .map(|value| ErrorReason::try_from(value.number()).unwrap())
        .map(|reason| (reason.name().to_owned(), format!("{:?}", reason.code()).to_uppercase()))
        .collect();
    let differing: Vec<_> = listed.symmetric_difference(&actual).collect();
    assert!(differing.is_empty(), "{differing:?}");
}

#[test]
fn every_rpc_is_listed_under_its_capability() {
    let declared: Vec<_> = rpc::methods().iter().filter_map(rpc::Rpc::declared_by).collect();
    let row = |capability: Capability| {
        let rpcs = declared.iter().filter(|rpc| rpc.capability == capability);
        (capability.name(), rpcs.map(|rpc| &*rpc.name).collect::<Vec<_>>().join(", "))
    };
    assert_eq!(rows(&page("access.md"), "Capability"), Capability::GRANTABLE.map(row).into());
}

#[test]
fn every_key_of_the_policy_is_listed_with_its_default() {
    let listed = rows(&page("access.md"), "Key");
    let error = Policy::parse("default.oops = 1").unwrap_err().to_string();
    let known: BTreeSet<_> = error.split('`').skip(3).step_by(2).collect();
    assert_eq!(listed.iter().map(|(key, _)| &**key).collect::<BTreeSet<_>>(), known);

    let grant = |policy: Policy| format!("{:?}", policy.grant(&Identity::parse("ci").unwrap()));
    for (key, default) in listed.iter().filter(|(_, default)| !default.contains(' ')) {
        let stated = Policy::parse(&format!("identities.ci.{key} = {default}")).unwrap();
        assert_eq!(grant(stated), grant(Policy::default()), "{key}");
    }
}

#[test]
fn the_example_policy_is_valid() {
    let page = page("access.md");
    let example = page.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
    Policy::parse(example.unwrap()).unwrap();
}
