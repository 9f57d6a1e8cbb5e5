//! Makes a tool from a function, with the schema and the checks of its arguments' type.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use rmcp::model::{self, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    commands::OutputOffsets,
    limits::MAX_DURATION,
    reply::{Reply, ToolError},
};
use crate::Backend;

/// What a tool works on.
pub struct Target {
    pub backend: Backend,
    pub offsets: OutputOffsets,
}

pub type Outcome = Result<Reply, ToolError>;

/// A call whose arguments are valid.
type Call = Box<dyn FnOnce(Target) -> BoxFuture<'static, Outcome> + Send>;

pub struct Tool {
    pub definition: model::Tool,
    parser: Box<dyn Fn(Value) -> Result<Call, String> + Send + Sync>,
}

impl Tool {
    /// The comments on the fields of `A` are the arguments' descriptions.
    pub fn new<A, F>(name: &'static str, description: String, run: fn(Target, A) -> F) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let parser = move |arguments| match serde_path_to_error::deserialize(arguments) {
            Ok(arguments) => Ok(Box::new(move |target| run(target, arguments).boxed()) as Call),
            Err(error) => Err(error.to_string()),
        };
        let definition = model::Tool::new(name, description, plain_schema::<A>())
            .annotate(ToolAnnotations::new().read_only(false));
        Self { definition, parser: Box::new(parser) }
    }

    pub fn read_only(self) -> Self {
        let annotations = ToolAnnotations::new().read_only(true).open_world(false);
        Self { definition: self.definition.annotate(annotations), ..self }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn parse(&self, mut arguments: JsonObject) -> Result<Call, ToolError> {
        // Models write null for an argument that they mean to leave out.
        arguments.retain(|_, value| !value.is_null());
        (self.parser)(arguments.into()).map_err(|problem| {
            let (name, usage) = (self.name(), self.usage());
            ToolError(format!("Nothing was done: {problem}. The arguments of {name} are {usage}."))
        })
    }

    fn usage(&self) -> String {
        let schema = &self.definition.input_schema;
        let required = schema["required"].as_array();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let arguments = properties.map(|(name, property)| {
            let is_required = required.is_some_and(|names| names.contains(&json!(name)));
            let kind = property["type"].as_str().unwrap_or_default();
            format!("{name} ({kind}{})", if is_required { ", required" } else { "" })
        });
        arguments.collect::<Vec<_>>().join(", ")
    }
}

/// Keeps only the keywords that every model provider accepts, and one type for each argument.
fn plain_schema<A: JsonSchema>() -> JsonObject {
    let full = schemars::schema_for!(A).to_value();
    let mut properties = full["properties"].as_object().cloned().unwrap_or_default();
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        property.retain(|keyword, _| matches!(keyword.as_str(), "type" | "description" | "items"));
        // An Option has the types [T, "null"].
        if let Some(first) = property["type"].get(0).cloned() {
            property["type"] = first;
        }
        property["description"] = property["description"].as_str().map(unwrap_lines).into();
    }
    rmcp::model::object(json!({
        "type": "object",
        "properties": properties,
        "required": full["required"].as_array().cloned().unwrap_or_default(),
        "additionalProperties": false,
    }))
}

fn unwrap_lines(comment: &str) -> String {
    comment.replace('\n', " ")
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        let duration = Duration::try_from_secs_f64(seconds).ok();
        let valid = duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION);
        let most = MAX_DURATION.as_secs();
        valid.map(Self).ok_or_else(|| format!("give seconds, more than 0 and at most {most}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_seconds_are_positive_and_bounded(number in prop_oneof![any::<f64>(), -1e3..1e5]) {
            // A duration is rounded to the nearest nanosecond.
            let is_valid = (0.5e-9..=86_400.0).contains(&number);
            prop_assert_eq!(Seconds::try_from(number).is_ok(), is_valid);
        }
    }
}
