//! Converts a message between protobuf and protobuf's standard JSON form.

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde::Deserialize;
use serde_path_to_error::Track;

use super::{json_error, limits::MAX_JSON_VALUES};

/// The seconds that RFC 3339 can write: the years 1 to 9999.
const FIRST_SECOND: i64 = -62_135_596_800;
const LAST_SECOND: i64 = 253_402_300_799;

pub fn to_protobuf(descriptor: &MessageDescriptor, json: &[u8]) -> Result<Bytes, Failure> {
    let json = without_bom(json);
    if json.trim_ascii().is_empty() {
        return Err(Failure::invalid("request", "is empty; send a JSON object, such as {}"));
    }
    if has_more_values_than(MAX_JSON_VALUES, json) {
        let message = format!(
            "a message in JSON may have at most {MAX_JSON_VALUES} values, such as paths, \
             arguments or the fields of parts. Send them in several."
        );
        return Err(Failure::new(ErrorReason::LimitExceeded, message));
    }
    // Depth needs no check of its own: parsing stops at the first value that the type lacks.
    let (mut parser, mut track) = (serde_json::Deserializer::from_slice(json), Track::new());
    let tracked = serde_path_to_error::Deserializer::new(&mut parser, &mut track);
    DynamicMessage::deserialize(descriptor.clone(), tracked)
        .and_then(|message| parser.end().map(|()| message.encode_to_vec().into()))
        .map_err(|error| json_error::explain(descriptor, &track.path(), &error))
}

/// The JSON ends with a newline, for the terminal.
pub fn from_protobuf(descriptor: MessageDescriptor, protobuf: Bytes) -> Result<Bytes, Failure> {
    let failed = |error: &dyn std::error::Error| {
        let message = format!("the response has no JSON form: {error}. Call with protobuf.");
        Failure::new(ErrorReason::Internal, message)
    };
    // Enough for the base64 of a chunk of data, so that the buffer is not moved as it grows.
    let mut json = Vec::with_capacity(protobuf.len() / 3 * 4 + 128);
    let mut message = DynamicMessage::decode(descriptor, protobuf).map_err(|e| failed(&e))?;
    clamp_timestamps(&mut message);
    serde_json::to_writer(&mut json, &message).map_err(|e| failed(&e))?;
    json.push(b'\n');
    Ok(json.into())
}

/// Skips every other field, and builds no value for it.
pub fn sandbox_id(json: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct AnyRequest {
        #[serde(alias = "sandboxId")]
        sandbox_id: String,
    }
    serde_json::from_slice(without_bom(json)).ok().map(|request: AnyRequest| request.sandbox_id)
}

fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// Counts without parsing: each comma outside a string adds a value.
fn has_more_values_than(limit: usize, json: &[u8]) -> bool {
    if json.len() <= limit {
        return false;
    }
    let (mut values, mut in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' if !in_string => values += 1,
            _ => {}
        }
    }
    values > limit
}

/// A file can have any time, and one such file must not make its directory unlistable.
fn clamp_timestamps(message: &mut DynamicMessage) {
    if message.descriptor().full_name() == "google.protobuf.Timestamp" {
        if let Some(Value::I64(seconds)) = message.get_field_by_name_mut("seconds") {
            *seconds = (*seconds).clamp(FIRST_SECOND, LAST_SECOND);
        }
        return;
    }
    for (_, value) in message.fields_mut() {
        let values = match value {
            Value::List(values) => values,
            value => std::slice::from_mut(value),
        };
        values.iter_mut().filter_map(Value::as_message_mut).for_each(clamp_timestamps);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use sandgate_proto::v1::{ExecRequest, FileInfo, ListDirResponse};
    use serde_json::json;

    use super::{super::descriptors, *};

    fn descriptor(name: &str) -> MessageDescriptor {
        descriptors::message(&format!("sandgate.v1.{name}")).unwrap()
    }

    #[test]
    fn a_time_that_json_cannot_write_becomes_the_nearest_that_it_can() {
        let entry = |seconds| FileInfo {
            modified_at: Some(prost_types::Timestamp { seconds, nanos: 0 }),
            ..Default::default()
        };
        let entries = [i64::MIN, 0, i64::MAX].map(entry).to_vec();
        let protobuf = ListDirResponse { entries, ..Default::default() }.encode_to_vec();
        let json = from_protobuf(descriptor("ListDirResponse"), protobuf.into()).unwrap();
        let times = ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z"];
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&json).unwrap(),
            json!({ "entries": times.map(|time| json!({ "modifiedAt": time })) })
        );
    }

    #[test]
    fn any_depth_is_refused_without_recursion() {
        for opening in ["[", "{\"spec\":", "{\"x\":"] {
            let json = format!("{{\"spec\":{}", opening.repeat(100_000));
            let failure = to_protobuf(&descriptor("CreateSandboxRequest"), json.as_bytes());
            assert_eq!(failure.unwrap_err().reason, ErrorReason::InvalidArgument);
            assert_eq!(sandbox_id(json.as_bytes()), None);
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_request_survives_json_with_or_without_a_bom(
            id in ".*",
            argv in vec(".*", 0..4),
            stdin in vec(any::<u8>(), 0..40),
            max_output_bytes in any::<Option<u64>>(),
            bom in "\u{feff}?",
        ) {
            let request = ExecRequest {
                sandbox_id: format!("s{id}"),
                argv,
                stdin: stdin.into(),
                max_output_bytes,
                ..Default::default()
            };
            let json = from_protobuf(descriptor("ExecRequest"), request.encode_to_vec().into());
            let json = [bom.as_bytes(), &json.unwrap()].concat();
            let protobuf = to_protobuf(&descriptor("ExecRequest"), &json).unwrap();
            prop_assert_eq!(sandbox_id(&json), Some(request.sandbox_id.clone()));
            prop_assert_eq!(ExecRequest::decode(protobuf).unwrap(), request);
        }

        #[test]
        fn prop_values_are_counted_whatever_their_strings_hold(
            strings in vec(r#"[,"\\a]{0,6}"#, 1..10),
            limit in 1..10usize,
        ) {
            let json = json!({ "argv": strings }).to_string();
            prop_assert_eq!(has_more_values_than(limit, json.as_bytes()), strings.len() > limit);
        }

        #[test]
        fn prop_any_string_in_any_field_is_parsed_or_refused_by_that_fields_name(
            field in prop::sample::select(descriptor("ExecRequest").fields().collect::<Vec<_>>()),
            value in r"-?[0-9]{0,22}(\.[0-9]{0,12})?[sé=]?|.{0,8}",
        ) {
            let json = json!({ field.json_name(): value }).to_string();
            if let Err(failure) = to_protobuf(&descriptor("ExecRequest"), json.as_bytes()) {
                prop_assert_eq!(&failure.metadata["field"], field.name());
            }
        }

        #[test]
        fn prop_any_text_is_parsed_or_refused_as_invalid(
            json in r#"\{?("(argv|env|timeout|terminal|rows|x)":|[\[\]{},]|"a"|-1|null){0,12}"#,
        ) {
            if let Err(failure) = to_protobuf(&descriptor("ExecRequest"), json.as_bytes()) {
                prop_assert_eq!(failure.reason, ErrorReason::InvalidArgument);
            }
        }
    }
}
