//! `history`.

use std::time::{Duration, SystemTime};

use clap::{Args, builder::NonEmptyStringValueParser};
use serde_json::{Value, json};

use super::{
    Context,
    error::{CliError, CliResult},
    json, output, values,
};
use crate::v1::{HistoryEvent, ListHistoryRequest};

const PAGE_SIZE: u32 = 1000;
const HEADER: [&str; 5] = ["TIME", "SANDBOX", "BY", "EVENT", "DETAIL"];

// An empty value is refused: it is most often an unset shell variable, and would match everything.
#[derive(Args)]
pub struct HistoryArgs {
    /// SANDBOX or SANDBOX/SERVICE, which may be gone [default: all that you may see]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
    /// Only what this identity's calls did
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// Only this identity's sandboxes
    #[arg(long, value_name = "IDENTITY", value_parser = NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// How long ago, such as 2h, or a time, such as 2026-05-01 or 2026-05-01T09:30:00Z
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<SystemTime>,
    /// Only the newest events, this many
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
}

pub async fn run(context: &Context, args: HistoryArgs) -> CliResult {
    if let Some(owner) = &args.owner {
        let me = context.client.who_am_i().await?;
        if !me.administrator && me.identity != *owner {
            let problem = format!("only an administrator may see the history of {owner}");
            return Err(CliError::Message(problem));
        }
    }
    let mut request = ListHistoryRequest {
        sandbox: args.sandbox.unwrap_or_default(),
        identity: args.identity.unwrap_or_default(),
        owner: args.owner.unwrap_or_default(),
        since: args.since.map(Into::into),
        newest_first: args.last.is_some(),
        page_size: args.last.unwrap_or(PAGE_SIZE).min(PAGE_SIZE),
        page_token: String::new(),
    };
    let mut printer = Printer { as_json: context.json, widths: None };
    let (wanted, mut newest) = (args.last.map_or(usize::MAX, |last| last as usize), Vec::new());
    loop {
        let page = context.client.history(request.clone()).await?;
        match request.newest_first {
            true => newest.extend(page.events),
            false => printer.print(&page.events)?,
        }
        if page.next_page_token.is_empty() || newest.len() >= wanted {
            break;
        }
        request.page_token = page.next_page_token;
    }
    newest.truncate(wanted);
    newest.reverse();
    printer.print(&newest)?;
    if !context.json && printer.widths.is_none() {
        output::message("no event matches");
    }
    Ok(())
}

/// Prints a page at a time, so that a long history starts at once and takes little memory.
struct Printer {
    as_json: bool,
    /// Of the columns. None until the header is printed.
    widths: Option<[usize; 5]>,
}

impl Printer {
    fn print(&mut self, events: &[HistoryEvent]) -> CliResult {
        if self.as_json || events.is_empty() {
            return events.iter().try_for_each(|event| output::json_line(&event_json(event)));
        }
        let header = self.widths.is_none().then(|| HEADER.map(str::to_owned));
        let rows = Vec::from_iter(header.into_iter().chain(events.iter().map(row)));
        let widths = self.widths.get_or_insert_default();
        for row in &rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let [a, b, c, d, _] = *widths;
        rows.iter().try_for_each(|[time, sandbox, by, kind, detail]| {
            output::line(
                format!("{time:a$}  {sandbox:b$}  {by:c$}  {kind:d$}  {detail}").trim_end(),
            )
        })
    }
}

fn row(event: &HistoryEvent) -> [String; 5] {
    let by = match event.token_id.as_str() {
        "" => event.identity.clone(),
        _ => format!("{} (token)", event.identity),
    };
    let or_dash = |text: &str| json::text(text).unwrap_or("-").to_owned();
    let (time, kind) = (json::time(event.time).unwrap_or_default(), event.kind().name());
    [time, or_dash(&event.sandbox_name), or_dash(&by), kind, event.summary.clone()]
        .map(|cell| output::escape(&cell))
}

pub fn event_json(event: &HistoryEvent) -> Value {
    json!({
        "time": json::time(event.time),
        "kind": event.kind().name(),
        "sandbox_id": json::text(&event.sandbox_id),
        "sandbox_name": json::text(&event.sandbox_name),
        "owner": json::text(&event.owner),
        "identity": json::text(&event.identity),
        "token_id": json::text(&event.token_id),
        "summary": event.summary,
        "user": json::text(&event.user),
        "process_id": json::text(&event.process_id),
        "command": json::text(&event.command),
        "exit": event.exit.as_ref().map(json::exit),
        "outcome_unknown": event.outcome_unknown,
        "path": json::text(&event.path),
        "target": json::text(&event.target),
        "reason": json::text(&event.reason),
        "count": (event.count > 0).then_some(event.count),
    })
}

fn since(text: &str) -> Result<SystemTime, String> {
    let text = text.trim();
    if let Ok(ago) = values::duration(text) {
        let all = SystemTime::UNIX_EPOCH;
        return Ok(SystemTime::now().checked_sub(ago).map_or(all, |time| time.max(all)));
    }
    time(text).ok_or_else(|| {
        "give a duration such as 2h or 7d, or a time such as 2026-05-01, \"2026-05-01 09:30\" or \
         2026-05-01T09:30:00+02:00; one with no zone is in UTC"
            .to_owned()
    })
}

/// RFC 3339, of which the zone, the seconds or the whole time of day may be left out.
fn time(text: &str) -> Option<SystemTime> {
    let text = text.to_ascii_uppercase();
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((&text, "00:00"));
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let seconds = if clock.len() == "00:00".len() { ":00" } else { "" };
    let time = humantime::parse_rfc3339(&format!("{date}T{clock}{seconds}Z")).ok()?;
    if matches!(zone, "" | "Z") {
        return Some(time);
    }
    let (hours, minutes) = zone[1..].split_once(':')?;
    let minutes =
        u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.parse::<u8>().ok()?);
    match &zone[..1] {
        "+" => time.checked_sub(Duration::from_mins(minutes)),
        "-" => time.checked_add(Duration::from_mins(minutes)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_usual_spelling_of_a_time_gives_that_time() {
        let midnight = humantime::parse_rfc3339("2026-05-01T00:00:00Z").unwrap();
        for text in [
            "2026-05-01",
            " 2026-05-01 00:00 ",
            "2026-05-01t00:00:00.000z",
            "2026-05-01T02:30:00+02:30",
            "2026-04-30T19:00-05:00",
        ] {
            assert_eq!(since(text), Ok(midnight), "{text}");
        }
        for text in ["", "yesterday", "2026-13-01", "2026-05-01T25:00", "2026-05-01T00:00Z1:0"] {
            assert!(since(text).is_err(), "{text}");
        }
        assert_eq!(since("100000y"), Ok(SystemTime::UNIX_EPOCH));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_a_printed_time_parses_back(millis in 0u64..1 << 45) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            prop_assert_eq!(since(&json::time(Some(time.into())).unwrap()), Ok(time));
        }

        #[test]
        fn prop_no_text_makes_the_parser_panic(text in "(2026-05-01)?[-+:TZ .0-9é]{0,16}") {
            let _ = since(&text);
        }
    }
}
