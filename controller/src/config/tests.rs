use std::fs;

use proptest::prelude::*;

use super::*;
use crate::model::proptest_config;

const LINES: [&str; 10] = [
    "version = 1",
    "listen = '0.0.0.0:9'",
    "[tls]",
    "san = ['gate.example']",
    "[limits]",
    "calls_per_identity = 3",
    "[shutdown]",
    "delay = '1m 30s'",
    "[log]",
    "format = 'json'",
];

fn problem(text: &str) -> String {
    Config::parse(text).err().expect("the config is refused")
}

#[test]
fn a_mistake_is_refused_with_its_line_and_remedy() {
    for (text, expected) in [
        ("\nlistn = 'a:1'", "line 2: unknown field `listn`, expected one of `version`, `listen`"),
        ("listen = '7464'", "line 1: \"7464\" is not HOST:PORT"),
        ("[tls]\nsan = ['gate:7464']", "line 2: \"gate:7464\" is not a host"),
        ("[tls]\nvalid_for = '10years'", "line 2: \"10years\" is not a duration from 5s"),
        ("\n[tls]\ncert = 'c'", "line 2: `ca`, `cert` and `key` go together"),
        ("[tls]\nca='a'\ncert='c'\nkey='k'\nsan=[]", "line 1: `san` and `valid_for` are for"),
        ("[limits]\nconnections_per_identity = 0", "line 2: invalid value: integer `0`"),
        ("[shutdown]\ntimeout = '20'", "line 2: \"20\" is not a duration"),
        ("[shutdown]\ntimeout = 20", "line 2: 20 is not a duration such as \"20s\""),
        ("[sandboxes]\n\nretain = '1h'", "line 3: unknown field `retain`"),
        ("later = true\nversion = 2", "it has version 2, and this release reads version 1"),
        (
            "tls = { ca='a', cert='c', key='k' }\nclient_folders = [{ identity='a', dir='d' }]",
            "`client_folders` are signed by the built-in CA",
        ),
    ] {
        assert!(problem(text).starts_with(expected), "{text:?} gave {:?}", problem(text));
    }
}

#[test]
fn a_name_is_read_in_any_case() {
    let text = "log = { level = 'Warning', format = ' JSON' }\nsandboxes.runtime = 'Podman'\n\
                client_folders = [{ identity = 'a', dir = 'd', readable_by = 'GROUP' }]";
    let config = Config::parse(text).unwrap();
    assert!(matches!(config.log.level, crate::telemetry::LogLevel::Warn));
    assert!(matches!(config.client_folders[0].readable_by, Readers::Group));
    assert!(
        problem("\nlog.level = 'LOUD'").starts_with("line 2: unknown variant `loud`, expected")
    );
}

#[test]
fn a_broken_line_is_not_quoted() {
    let problem = problem("[sandboxes.egress]\nproxy = \"http://user:hunter2@proxy");
    assert!(problem.starts_with("line 2: ") && !problem.contains("hunter2"), "{problem}");
}

#[test]
fn paths_are_relative_to_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("controller.toml");
    let text = "policy = 'a'\ninstallation_key_file = '/b'\ntls = { ca='c', cert='d', key='e' }";
    fs::write(&path, text).unwrap();
    let found: Vec<_> =
        Config::load(&path).unwrap().paths().into_iter().map(|path| path.clone()).collect();
    assert_eq!(found, ["a", "/b", "c", "d", "e"].map(|name| dir.path().join(name)));
}

#[test]
fn the_shipped_configs_are_read() {
    Config::parse(include_str!("../../../deploy/compose/config/controller.toml")).unwrap();
    Config::parse(include_str!("../../../deploy/systemd/controller.toml")).unwrap();
}

/// The lines as some editor might save them.
fn saved(lines: &[&str], bom: bool, ending: &str, blank_lines: usize) -> String {
    let gap = format!(" \t{}", ending.repeat(blank_lines + 1));
    format!("{}{}", if bom { "\u{feff}" } else { "" }, lines.join(&gap))
}

proptest! {
    #![proptest_config(proptest_config())]

    #[test]
    fn prop_how_a_file_was_saved_changes_nothing(bom: bool, ending in "\r?\n", blanks in 0..3usize) {
        let config = Config::parse(&saved(&LINES, bom, &ending, blanks)).unwrap();
        prop_assert_eq!(config.listen.to_string(), "0.0.0.0:9");
        prop_assert_eq!(config.limits.calls().calls_per_identity.get(), 3);
        prop_assert_eq!(config.shutdown.delay, Duration::from_secs(90));
    }

    #[test]
    fn prop_an_unknown_key_is_named_with_its_line(
        bom: bool,
        ending in "\r?\n",
        blanks in 0..3usize,
        at in 0..=LINES.len(),
        key in "x[a-z_]{0,12}",
    ) {
        let stray = format!("{key} = 'é'");
        let mut lines = LINES.to_vec();
        lines.insert(at, &stray);
        let expected = format!("line {}: unknown field `{key}`", at * (blanks + 1) + 1);
        let found = problem(&saved(&lines, bom, &ending, blanks));
        prop_assert!(found.starts_with(&expected), "{}", found);
    }

    #[test]
    fn prop_a_damaged_file_is_read_or_refused_with_its_place(
        at in 1..LINES.len(),
        damage in r#"[\[\]{}"'=.,\\a-z0-9 é\n]{0,24}"#,
    ) {
        let mut lines = LINES.to_vec();
        lines[at] = &damage;
        if let Err(problem) = Config::parse(&lines.join("\n")) {
            prop_assert!(problem.starts_with("line "), "{}", problem);
        }
    }
}
