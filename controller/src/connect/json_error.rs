//! Says what is wrong with a request in JSON. The parser's own messages quote values, which may be
//! secrets, so the message is made from the field's type instead.

use prost_reflect::{Kind, MessageDescriptor};
use sandgate_proto::Failure;
use serde_path_to_error::{Path, Segment};

/// What belongs at one place in a request.
enum Expected {
    One(Kind),
    List(Kind),
    Map(Kind),
}

pub fn explain(request: &MessageDescriptor, path: &Path, error: &serde_json::Error) -> Failure {
    if !error.is_data() {
        // A syntax error quotes nothing, and gives its line and column.
        return Failure::invalid("request", format!("is not valid JSON in UTF-8: {error}"));
    }
    let (mut place, expected) = follow(request, path);
    let text = error.to_string();
    let quoted_after = |prefix| Some(text.strip_prefix(prefix)?.rsplit_once('\'')?.0);

    let problem = if let Some(name) = quoted_after("unrecognized field name '")
        && let Expected::One(Kind::Message(message)) = &expected
    {
        place.push_str(&format!(".{name}"));
        let fields: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
        let fields = if fields.is_empty() { "none".to_owned() } else { fields.join(", ") };
        format!("is not a field of {}, which has {fields}", message.name())
    } else if let Some(oneof) = quoted_after("multiple fields provided for oneof '") {
        // protobuf makes a oneof named `_field` for each optional field.
        format!("sets `{}` more than once", oneof.trim_start_matches('_'))
    } else {
        match expected {
            Expected::One(kind) => format!("must be {}", describe(&kind)),
            Expected::List(kind) => format!("must be a list, each item {}", describe(&kind)),
            Expected::Map(kind) => format!("must be an object, each value {}", describe(&kind)),
        }
    };
    Failure::invalid(place.strip_prefix('.').unwrap_or("request"), problem)
}

/// Returns the path with the proto's field names, which other errors use too, and the type there.
fn follow(request: &MessageDescriptor, path: &Path) -> (String, Expected) {
    let (mut place, mut expected) = (String::new(), Expected::One(Kind::Message(request.clone())));
    for segment in path {
        let (step, next) = match (&expected, segment) {
            (Expected::List(item), Segment::Seq { index }) => {
                (format!("[{index}]"), Expected::One(item.clone()))
            }
            (Expected::Map(value), Segment::Map { key }) => {
                (format!(".{key}"), Expected::One(value.clone()))
            }
            (Expected::One(Kind::Message(message)), Segment::Map { key }) => {
                let field = message.get_field_by_json_name(key);
                let Some(field) = field.or_else(|| message.get_field_by_name(key)) else { break };
                let next = match field.kind() {
                    Kind::Message(entry) if field.is_map() => {
                        Expected::Map(entry.map_entry_value_field().kind())
                    }
                    kind if field.is_list() => Expected::List(kind),
                    kind => Expected::One(kind),
                };
                (format!(".{}", field.name()), next)
            }
            _ => break,
        };
        place.push_str(&step);
        expected = next;
    }
    (place, expected)
}

fn describe(kind: &Kind) -> String {
    let description = match kind {
        Kind::Bool => "true or false",
        Kind::String => "a string",
        Kind::Bytes => "a string in base64",
        Kind::Float | Kind::Double => "a number",
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => "a whole number that fits 32 bits",
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => "a whole number that fits 64 bits",
        Kind::Uint32 | Kind::Fixed32 => "a whole number from 0 that fits 32 bits",
        Kind::Uint64 | Kind::Fixed64 => "a whole number from 0 that fits 64 bits",
        Kind::Enum(values) => {
            let names: Vec<_> = values.values().map(|value| value.name().to_owned()).collect();
            return format!("one of {}", names.join(", "));
        }
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Duration" => "a string of seconds, such as \"30s\" or \"0.5s\"",
            "google.protobuf.Timestamp" => "a string such as \"2030-01-31T12:00:00Z\"",
            _ => "an object",
        },
    };
    description.to_owned()
}

#[cfg(test)]
mod tests {
    use super::super::{descriptors, json::to_protobuf};

    #[test]
    fn an_error_names_the_field_and_its_type_and_never_quotes_a_value() {
        let (exec, create) = ("ExecRequest", "CreateSandboxRequest");
        for (request, json, start) in [
            (exec, r#"{"comand": "SECRET"}"#, "comand: is not a field of ExecRequest, which has s"),
            (create, r#"{"spec": {"imag": "SECRET"}}"#, "spec.imag: is not a field of SandboxSpec"),
            ("WhoAmIRequest", r#"{"a": 1}"#, "a: is not a field of WhoAmIRequest, which has none"),
            (exec, r#"{"argv": "SECRET"}"#, "argv: must be a list, each item a string"),
            (exec, r#"{"argv": ["SECRET", 1]}"#, "argv[1]: must be a string"),
            (exec, r#"{"env": ["A=SECRET"]}"#, "env: must be an object, each value a string"),
            (exec, r#"{"env": {"PIN": 1234}}"#, "env.PIN: must be a string"),
            (exec, r#"{"stdin": "SECRET!"}"#, "stdin: must be a string in base64"),
            (exec, r#"{"timeout": 1234}"#, "timeout: must be a string of seconds"),
            (exec, r#"{"timeout": "1234m"}"#, "timeout: must be a string of seconds"),
            (exec, r#"{"maxOutputBytes": -1234}"#, "max_output_bytes: must be a whole number"),
            (exec, r#"{"preferBash": true, "prefer_bash": true}"#, "request: sets `prefer_bash`"),
            (exec, r#""SECRET""#, "request: must be an object"),
            (exec, r#"{"command": SECRET}"#, "request: is not valid JSON in UTF-8: expected value"),
            (exec, r#"{} "SECRET""#, "request: is not valid JSON in UTF-8: trailing characters"),
            (exec, " \r\n", "request: is empty"),
            (
                create,
                r#"{"spec": {"volumes": [{"writable": "SECRET"}]}}"#,
                "spec.volumes[0].writable: must be true or false",
            ),
            (
                "DelegateRequest",
                r#"{"capabilities": ["SECRET"]}"#,
                "capabilities[0]: must be one of CAPABILITY_",
            ),
        ] {
            let descriptor = descriptors::message(&format!("sandgate.v1.{request}")).unwrap();
            let failure = to_protobuf(&descriptor, json.as_bytes()).unwrap_err();
            assert!(failure.message.starts_with(start), "{json}: {failure}");
            assert_eq!(Some(&*failure.metadata["field"]), start.split(':').next());
            assert!(!failure.message.contains("SECRET") && !failure.message.contains("1234"));
        }
    }
}
