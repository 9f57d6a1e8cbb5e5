//! Run: an Exec whose events are gathered into one answer.

use futures_util::StreamExt;
use sandgate_proto::{
    Failure,
    limits::MAX_UNARY_DATA_BYTES,
    v1::{ExecRequest, ProcessEvent, RunResponse, process_event::Event},
};
use tonic::Status;

use crate::api::Replies;

/// Makes the request one whose output fits a response.
pub fn limit_output(mut request: ExecRequest) -> Result<ExecRequest, Failure> {
    const MAX: u64 = MAX_UNARY_DATA_BYTES as u64;
    const DEFAULT_FOR_CELL: u64 = 1 << 20;
    let default = if request.cell.is_some() { DEFAULT_FOR_CELL } else { MAX };
    let (field, bytes) = match &request.capture {
        Some(capture) => ("capture.max_inline_bytes", capture.max_inline_bytes),
        None => ("max_output_bytes", *request.max_output_bytes.get_or_insert(default)),
    };
    if bytes > MAX {
        return Err(Failure::invalid(
            field,
            format!("is at most {MAX} for Run; use Exec for more"),
        ));
    }
    if let Some(cell) = &mut request.cell
        && *cell.max_result_bytes.get_or_insert(MAX - bytes) > MAX - bytes
    {
        let problem = format!("and `max_output_bytes` share {MAX} for Run; use Exec for more");
        return Err(Failure::invalid("cell.max_result_bytes", problem));
    }
    if request.output_offset > 0 {
        return Err(Failure::invalid("output_offset", "is only for Exec; leave it out"));
    }
    request.merge_output |= request.annotate;
    Ok(request)
}

pub async fn gather(
    mut events: Replies<ProcessEvent>,
    annotate: bool,
) -> Result<RunResponse, Status> {
    let (mut stdout, mut stderr, mut response) = (Vec::new(), Vec::new(), RunResponse::default());
    while let Some(next) = events.next().await {
        let ProcessEvent { event, note } = match next {
            Ok(event) => event,
            Err(status) => {
                let is_final =
                    Failure::from_status(&status).is_some_and(|f| f.retry_after.is_none());
                if !(annotate && is_final) || stdout.is_empty() {
                    return Err(status);
                }
                response.error = status.message().to_owned();
                break;
            }
        };
        match event {
            Some(Event::Stdout(output)) => stdout.extend_from_slice(&output.data),
            Some(Event::Stderr(output)) => stderr.extend_from_slice(&output.data),
            Some(Event::Gap(gap)) => response.gaps.push(gap),
            Some(Event::Result(result)) => response.results.push(result),
            Some(Event::CellError(error)) => response.cell_error = Some(error),
            Some(Event::Exit(exit)) => response.exit = Some(exit),
            _ => {}
        }
        if annotate && !note.is_empty() {
            if stdout.last().is_some_and(|last| *last != b'\n') {
                stdout.push(b'\n');
            }
            stdout.extend_from_slice(note.as_bytes());
        }
    }
    Ok(RunResponse { stdout: stdout.into(), stderr: stderr.into(), ..response })
}
