//! From a caller's Dockerfile to the engine's.

use proptest::prelude::*;
use sandgate_proto::{
    Failure,
    v1::{BuildImageRequest, ErrorReason},
};

use super::{Plan, Recipe, Settings, dockerfile};
use crate::runtime::BaseImage;

fn plan(text: &str, args: &[(&str, &str)], is_administrator: bool) -> Result<Plan, Failure> {
    let build_args = args.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let request = BuildImageRequest { build_args, ..Default::default() };
    Plan::new(text.as_bytes(), Settings::parse(&request, "linux/amd64".into(), is_administrator)?)
}

/// Each image's id is `id-NAME`.
fn lines(plan: &Plan) -> Result<Vec<String>, Failure> {
    let images = plan.images().into_iter().map(|image| {
        let (id, env) = (format!("id-{}", image.reference), vec!["PATH=/bin".into()]);
        (image.clone(), BaseImage { id, env, ..BaseImage::scratch() })
    });
    Ok(Recipe::new(plan, &images.collect(), false)?
        .steps
        .into_iter()
        .map(|(line, _)| line)
        .collect())
}

#[test]
fn only_the_needed_stages_remain_with_their_images_and_arguments_filled_in() {
    let text = "\u{feff}ARG BASE=a V=1\r\nfrom $BASE:${V} as Tools\r\nARG V TARGETARCH\r\n\
                FROM unused\r\nRUN --mount=type=ssh true\r\n\
                FROM tools\r\nENV PATH=/opt:$PATH \\\r\n  # why\r\n\r\n  B=\"it's\"\r\n\
                COPY --link --from=c:$V /x ../y /z/\r\nCOPY --chown=$V:$V . ../$TARGETARCH /w/\r\n";
    let expected = [
        "FROM id-a:2 AS stage-0",
        "ARG V=2",
        "ARG TARGETARCH=amd64",
        "FROM stage-0 AS stage-2",
        "ARG TARGETARCH=amd64",
        "ARG V=2",
        r#"ENV PATH='/opt:/bin' B='it'"'"'s'"#,
        r#"COPY --from=id-c:2 ["/x","../y","/z/"]"#,
        r#"COPY --chown=2:2 ["context/","context/amd64","/w/"]"#,
    ];
    assert_eq!(lines(&plan(text, &[("V", "2")], false).unwrap()).unwrap(), expected);
}

#[test]
fn each_refusal_names_its_line() {
    use ErrorReason::*;
    let doubling = format!("FROM a\nARG A=xx {}", "A=$A$A ".repeat(40));
    for (text, is_administrator, reason, line) in [
        ("# syntax=docker/dockerfile:1\nFROM a", false, PolicyDenied, 1),
        ("#check=x\n # SYNTAX = other/frontend\nFROM a", true, Unsupported, 2),
        ("# escape=`\nFROM a", true, Unsupported, 1),
        ("RUN true", true, InvalidArgument, 1),
        ("FROM $UNSET", true, InvalidArgument, 1),
        ("FROM a\nRUN true\n  && false", true, InvalidArgument, 3),
        ("FROM a\nRUN <<EOF\ntrue", true, InvalidArgument, 2),
        ("FROM a\nRUN true \\\\", true, InvalidArgument, 2),
        ("FROM a\nRUN --mount=type=cache,from=b true", true, Unsupported, 2),
        ("FROM a\nRUN\u{a0}--network=host true", true, Unsupported, 2),
        ("FROM a\nCOPY --from=1 a b", true, InvalidArgument, 2),
        ("FROM a\nCOPY --from=b --chmod=755 a b", true, Unsupported, 2),
        ("FROM a\nADD --from=b a b", true, Unsupported, 2),
        ("FROM a\nENV U=https://example.org/a\nADD $U /", false, PolicyDenied, 3),
        ("FROM a\nADD https://example.org/a.git#main /", true, Unsupported, 2),
        ("FROM a\nARG K=sand\nLABEL a=b \"${K}gate\".id=c", true, InvalidArgument, 3),
        ("FROM a\nONBUILD RUN true", false, PolicyDenied, 2),
        ("FROM a AS b\nONBUILD COPY . .\nFROM b", true, Unsupported, 3),
        (&doubling, true, InvalidArgument, 2),
    ] {
        let failure = plan(text, &[], is_administrator).and_then(|it| lines(&it)).unwrap_err();
        assert_eq!(
            (failure.reason, &failure.metadata["line"]),
            (reason, &line.to_string()),
            "{text}"
        );
    }
}

fn instruction() -> impl Strategy<Value = String> {
    let word = r#"(a|b|\$A|\$\{B:-a\}|'\$A'|"a b"|http://a|sandgate\.a|<<a|\\|#|A=\$B|a=b|0)"#;
    let flag = r"(--(from|chown|platform|mount)=(a|b|0|\$A) )?";
    let rest = format!("{flag}{word}( {word}){{0,2}}");
    prop_oneof![
        4 => proptest::string::string_regex(&format!("(RUN|COPY|ADD|ARG|ENV|LABEL|USER) {rest}")).unwrap(),
        2 => r"(COPY|ADD) (--from=(a|b|\$A) )?(\$A|b) \$B|(ARG|ENV|LABEL) A=\$B|LABEL \$A=a",
        1 => r"FROM (a|b|\$A)( AS [ab])?|a|",
    ]
}

proptest! {
    #![proptest_config(crate::model::proptest_config())]

    /// Whatever is accepted reads back line for line, and holds nothing that was not checked.
    #[test]
    fn prop_the_engine_gets_only_what_the_policy_saw(
        body in prop::collection::vec(instruction(), 0..4),
        a in r#"b|[ab'"$\\ <]{0,4}|http://a|sandgate\.a|--from=b|a --from=b"#,
        b in r#"[ab'"$\\ =]{1,4}"#,
    ) {
        let text = format!("ARG A\nFROM a\nARG A B\n{}", body.join("\n"));
        let Ok(plan) = plan(&text, &[("A", &a), ("B", &b)], false) else { return Ok(()) };
        let Ok(lines) = lines(&plan) else { return Ok(()) };
        let again = dockerfile::parse(lines.join("\n").as_bytes(), false).unwrap();
        prop_assert_eq!(again.len(), lines.len());
        let is_checked = |name: &str| {
            name.starts_with("stage-")
                || plan.images().iter().any(|image| name == format!("id-{}", image.reference))
        };
        let plain = |word: &str| super::words::Variables::default().expand(word).unwrap();
        for step in again {
            prop_assert!(step.heredocs.is_empty());
            let from = step.flags.iter().find(|(name, _)| name == "from");
            prop_assert!(from.is_none_or(|(_, name)| is_checked(name)));
            match step.keyword {
                "FROM" => prop_assert!(is_checked(step.arguments.split(' ').next().unwrap())),
                "COPY" | "ADD" if from.is_none() => {
                    for source in step.json().unwrap().iter().rev().skip(1).map(|it| plain(it)) {
                        prop_assert!(source.starts_with("context/") || source.starts_with("heredoc-"));
                    }
                }
                "LABEL" => for pair in super::words::split(&step.arguments) {
                    prop_assert!(!plain(pair).starts_with("sandgate."));
                },
                "RUN" => prop_assert!(step.flags.is_empty()),
                _ => {}
            }
        }
    }

    #[test]
    fn prop_a_bom_crlf_comments_and_continuations_change_nothing(
        body in prop::collection::vec("(RUN|COPY|ENV) [ab]{1,3} [ab]{1,3}", 0..4),
    ) {
        let clean = format!("FROM a\n{}", body.join("\n"));
        let saved = format!("\u{feff}\n{}", clean.replace('\n', "\n\n # x\n\t").replace(" a", " \\ \n#\n\na"));
        let lines = |text: &str| lines(&plan(text, &[], false).unwrap()).unwrap();
        prop_assert_eq!(lines(&saved.replace('\n', "\r\n")), lines(&clean));
    }

    #[test]
    fn prop_no_text_makes_it_panic(text in r#"(FROM a\n|RUN |COPY |ARG |ENV |<<|--|[a=$\\{}'"\[\] \né\u{a0}]){0,20}"#) {
        drop(plan(&format!("FROM a\n{text}"), &[], true).and_then(|plan| lines(&plan)));
    }
}
