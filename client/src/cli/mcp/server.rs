//! Answers the protocol's requests.

use std::{convert::Infallible, sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, Implementation, JsonObject, ListToolsResult,
        PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    commands::{self, OutputOffsets},
    files, python,
    reply::{Reply, ToolError},
    sandbox::LazySandbox,
    tool::{Target, Tool},
};

/// Many hosts restart a call's timeout at each progress notification.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Server {
    instructions: String,
    tools: Vec<Tool>,
    sandbox: Arc<LazySandbox>,
    offsets: OutputOffsets,
    closing: CancellationToken,
    pub open_calls: TaskTracker,
}

impl Server {
    pub fn new(image: &str, sandbox: Arc<LazySandbox>, closing: CancellationToken) -> Self {
        let instructions = format!(
            "These tools work in one sandbox: a Linux container of the image {image}, apart from \
             the user's machine. Its files last from call to call. The first result describes its \
             working directory, its network and its limits, which only the user can change."
        );
        let tools =
            commands::tools().into_iter().chain([python::tool()]).chain(files::tools()).collect();
        let (offsets, open_calls) = (OutputOffsets::default(), TaskTracker::new());
        Self { instructions, tools, sandbox, offsets, closing, open_calls }
    }

    async fn call(&self, tool: &Tool, arguments: JsonObject) -> Result<Reply, ToolError> {
        let call = tool.parse(arguments)?;
        let target =
            Target { backend: self.sandbox.backend().await?, offsets: self.offsets.clone() };
        let reply = call(target).await.unwrap_or_else(Reply::from);
        if reply.is_error() {
            // If the sandbox stopped during the call, this result should say what became of it.
            let _ = self.sandbox.backend().await;
        }
        Ok(reply)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools = Some(Default::default());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("sandgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let definitions = self.tools.iter().map(|tool| tool.definition.clone());
        Ok(ListToolsResult::with_all_items(definitions.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name() == request.name) else {
            let names: Vec<_> = self.tools.iter().map(Tool::name).collect();
            let message = format!("there is no such tool; use one of {}", names.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        };
        let _open = self.open_calls.token();
        // Dropping the call ends its command.
        let reply = tokio::select! {
            biased;
            // The host will not read this result, so the notices wait for the next.
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
            reply = self.call(tool, request.arguments.unwrap_or_default()) => reply,
            () = self.closing.cancelled() => Err(ToolError::closing()),
            never = report_progress(&context) => match never {},
        };
        Ok(reply.unwrap_or_else(Reply::from).into_result(self.sandbox.take_notices()).into())
    }
}

/// Reports the seconds that have passed, if the host asked for progress.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let start = Instant::now();
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let seconds = start.elapsed().as_secs_f64().floor();
        let progress = ProgressNotificationParam::new(token.clone(), seconds);
        let _ = context.peer.notify_progress(progress).await;
    }
}
