use proptest::prelude::*;
use sandgate_proto::v1::ErrorReason;

use super::{super::pattern::Pattern, seeded};

fn matches(pattern: &str, path: &str) -> bool {
    let pattern = Pattern::parse(pattern).unwrap();
    let mut names: Vec<_> = path.split('/').collect();
    let file = names.pop().unwrap();
    names
        .into_iter()
        .try_fold(pattern.at_top(), |positions, name| pattern.enter(&positions, name))
        .is_some_and(|positions| pattern.matches(&positions, file))
}

#[test]
fn each_rule_selects_and_leaves_out() {
    for (pattern, selected, left_out) in [
        ("*.py", ".d/e/x.py", "d/.x.py"),
        ("**/*.py", "x.py", ".d/x.py"),
        (".*", "d/.env", "env"),
        ("/*.py", "x.py", "d/x.py"),
        ("./d/*", "d/x", "d/e/x"),
        ("d/**", "d/e/x", "d"),
        ("d/**/", "d/x", "d/.e/x"),
        ("?.c", "報.c", "報告.c"),
        ("[a-c]", "b", "B"),
        ("[!a]", "b", "a"),
        ("[^a]", "^", "a"),
        ("[]-]", "-", "a"),
        ("[a", "[a", "a"),
        ("{a,b{c,}}x", "bx", "cx"),
        ("{a}", "{a}", "a"),
        ("{a,b", "{a,b", "a"),
        ("{d/,x}", "x", "d"),
        ("a\\*", "a\\b", "a*"),
    ] {
        assert!(matches(pattern, selected), "{pattern} should select {selected}");
        assert!(!matches(pattern, left_out), "{pattern} should leave out {left_out}");
    }
}

#[test]
fn bad_patterns_are_refused() {
    for pattern in ["", "../*", "{..,a}/b", &"{a,b}".repeat(10), &"a".repeat(1025)] {
        let reason = Pattern::parse(pattern).err().map(|failure| failure.reason);
        assert_eq!(reason, Some(ErrorReason::InvalidPattern), "{pattern}");
    }
    assert!(matches(&"{0,1,2,3,4,5,6,7,8,9}".repeat(3), "123"));
}

#[test]
fn patterns_that_make_backtracking_explode_finish() {
    assert!(!matches(&("*a".repeat(100) + "b"), &"a".repeat(255)));
    assert!(!matches(&("**/a/".repeat(100) + "b"), &("a/".repeat(250) + "c")));
}

fn slowly_name(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| slowly_name(rest, &name[skip..])),
        ([token, rest @ ..], [next, after @ ..]) => {
            (token == next || *token == b'?') && slowly_name(rest, after)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

fn slowly(pattern: &[String], path: &[String]) -> bool {
    let ([segment, rest @ ..], [name, below @ ..]) = (pattern, path) else {
        return pattern.is_empty() && path.is_empty();
    };
    let may_match = segment.starts_with('.') || !name.starts_with('.');
    if segment == "**" {
        return slowly(rest, path)
            || (may_match && (slowly(pattern, below) || slowly(rest, below)));
    }
    may_match && slowly_name(segment.as_bytes(), name.as_bytes()) && slowly(rest, below)
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn prop_matching_agrees_with_plain_backtracking(
        pattern in prop::collection::vec(r"\*\*|\*|\.?[ab*?]{1,4}", 1..4),
        path in prop::collection::vec(r"[ab]{1,4}|[ab]|\.a", 1..4),
    ) {
        let found = matches(&format!("/{}", pattern.join("/")), &path.join("/"));
        prop_assert_eq!(found, slowly(&pattern, &path));
    }

    #[test]
    fn prop_no_pattern_panics(pattern in r"[{},\[\]!^*?/.a€-]{0,24}", name in "[a€.-]{1,4}") {
        if let Ok(pattern) = Pattern::parse(&pattern) {
            pattern.matches(&pattern.at_top(), &name);
            pattern.enter(&pattern.at_top(), &name);
        }
    }
}
