//! Finds the placeholders in a request's headers, and replaces them.

use std::{collections::BTreeMap, iter};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use sandgate_proto::secret::{basic_credentials, find_placeholder};

use crate::model::SecretValue;

/// Each occurrence of a placeholder, with its header.
pub fn placeholders(headers: &HeaderMap) -> Vec<(HeaderName, String)> {
    let mut found = Vec::new();
    for (name, value) in headers {
        let credentials = basic_credentials(value.as_bytes());
        for (_, placeholder) in split(credentials.as_deref().unwrap_or(value.as_bytes())) {
            found.extend(placeholder.map(|placeholder| (name.clone(), placeholder.to_owned())));
        }
    }
    found
}

/// Replaces exactly the occurrences that [`placeholders`] finds. `values` has them by placeholder.
pub fn replace(headers: &mut HeaderMap, values: &BTreeMap<String, SecretValue>) {
    for header in headers.values_mut() {
        let credentials = basic_credentials(header.as_bytes());
        let text = credentials.as_deref().unwrap_or(header.as_bytes());
        if find_placeholder(text).is_none() {
            continue;
        }
        let mut replaced = Vec::new();
        for (before, placeholder) in split(text) {
            replaced.extend(before);
            if let Some(placeholder) = placeholder {
                replaced.extend(
                    values.get(placeholder).map_or(placeholder.as_bytes(), SecretValue::expose),
                );
            }
        }
        if credentials.is_some() {
            replaced = format!("Basic {}", BASE64_STANDARD.encode(replaced)).into();
        }
        *header = HeaderValue::from_bytes(&replaced).expect("a value has no control character");
        header.set_sensitive(true);
    }
}

/// Each placeholder with the text before it, and at last the text that is left.
fn split(text: &[u8]) -> impl Iterator<Item = (&[u8], Option<&str>)> {
    let mut rest = Some(text);
    iter::from_fn(move || {
        let text = rest.take()?;
        let Some(range) = find_placeholder(text) else { return Some((text, None)) };
        rest = Some(&text[range.end..]);
        Some((&text[..range.start], str::from_utf8(&text[range]).ok()))
    })
}

#[cfg(test)]
mod tests {
    use http::header::AUTHORIZATION;
    use proptest::prelude::*;

    use super::*;

    const PLACEHOLDER: &str = "sandgate_secret_0123456789abcdef0123456789abcdef";

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_each_placeholder_is_replaced_once_and_the_rest_is_kept(
            pieces in prop::collection::vec("[ :a-f=]{0,4}|sandgate_secret_", 1..4),
            value in prop_oneof!["\\PC{1,8}".boxed(), Just(PLACEHOLDER.repeat(2)).boxed()],
            is_basic: bool,
        ) {
            let header = |between: &str| match is_basic {
                true => format!("Basic {}", BASE64_STANDARD.encode(pieces.join(between))),
                false => pieces.join(between),
            };
            let mut headers = HeaderMap::new();
            headers.insert(AUTHORIZATION, header(PLACEHOLDER).try_into().unwrap());
            let expected = vec![(AUTHORIZATION, PLACEHOLDER.to_owned()); pieces.len() - 1];
            prop_assert_eq!(placeholders(&headers), expected);

            let values = [(PLACEHOLDER.to_owned(), SecretValue::parse(value.clone()).unwrap())];
            replace(&mut headers, &values.into());
            prop_assert_eq!(headers[AUTHORIZATION].as_bytes(), header(&value).into_bytes());
        }
    }
}
