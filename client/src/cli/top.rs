//! `top`: what each running sandbox uses, live on a terminal and else once.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use tokio::{sync::watch, time::interval};

use super::{
    Context,
    error::{CliError, CliResult},
    fleet::{self, Fleet},
    json,
    output::{self, of_limit, system_time},
    selection::Filter,
    terminal::{self, RawMode},
};
use crate::{size::format_size, v1};

const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const CTRL_C: u8 = 3;
const HEADER: [&str; 8] = ["ID", "NAME", "OWNER", "CPU", "MEMORY", "MEM %", "PIDS", "TIME LEFT"];

#[derive(Args)]
pub struct TopArgs {
    #[command(flatten)]
    filter: Filter,
    /// What comes first: the most CPU, the most memory, or the least time left
    #[arg(short, long, value_enum, default_value_t = Order::Cpu)]
    sort: Order,
    /// Print the table once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Cpu,
    Memory,
    Time,
}

struct Row<'a> {
    state: &'a v1::Sandbox,
    cpus: Option<f64>,
    stats: v1::GetSandboxStatsResponse,
    time_left: Option<Duration>,
}

pub async fn run(context: &Context, args: TopArgs) -> CliResult {
    let (sender, mut fleet) = watch::channel(Fleet::default());
    let is_live =
        io::stdout().is_terminal() && io::stdin().is_terminal() && !args.once && !context.json;
    let show = async {
        // CPU use is known from the second round on.
        let _ = fleet.wait_for(|fleet| fleet.rounds >= if is_live { 1 } else { 2 }).await;
        match is_live {
            true => show_live(&fleet, args.sort).await,
            false => print_once(&fleet.borrow(), args.sort, context.json),
        }
    };
    tokio::select! {
        Err(error) = fleet::monitor(&context.client, &args.filter, &sender) => Err(error),
        outcome = show => outcome,
    }
}

fn print_once(fleet: &Fleet, order: Order, as_json: bool) -> CliResult {
    if let Some(error) = fleet.error() {
        return Err(CliError::Message(error.to_owned()));
    }
    let rows = rows(fleet, order);
    match as_json {
        true => output::json(&rows.iter().map(Row::json).collect()),
        false => output::table(HEADER, rows.iter().map(Row::cells)),
    }
}

async fn show_live(fleet: &watch::Receiver<Fleet>, mut order: Order) -> CliResult {
    let (_raw_mode, _screen) = (RawMode::enter()?, FullScreen::enter()?);
    let (mut keys, mut ticks) = (terminal::read_stdin(), interval(REDRAW_INTERVAL));
    let mut drawn = String::new();
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            typed = keys.recv() => {
                let Some(typed) = typed.transpose()? else { return Ok(()) };
                for key in typed {
                    match key {
                        b'q' | CTRL_C => return Ok(()),
                        b'c' => order = Order::Cpu,
                        b'm' => order = Order::Memory,
                        b't' => order = Order::Time,
                        _ => {}
                    }
                }
            }
        }
        let height = terminal::size().unwrap_or(terminal::DEFAULT_SIZE).0;
        let lines = screen(&fleet.borrow(), order, height.into());
        // From the top left. Each line is erased before it is written, and at last all below.
        let frame = format!("\x1b[H\x1b[K{}\r\n\x1b[J", lines.join("\r\n\x1b[K"));
        if frame != drawn {
            write_now(&frame)?;
            drawn = frame;
        }
    }
}

fn screen(fleet: &Fleet, order: Order, height: usize) -> Vec<String> {
    let rows = rows(fleet, order);
    let cpus = rows.iter().filter_map(|row| row.cpus).fold(0.0, |sum, cpus| sum + cpus);
    let memory = rows.iter().filter_map(|row| row.stats.memory_bytes).fold(0, u64::saturating_add);
    let totals = format!(
        "{} running, {} CPU, {} of memory.  Sort: c, m, t.  Quit: q",
        fleet.running().filter(|entry| !entry.is_service()).count(),
        percent(cpus),
        format_size(memory)
    );
    // Three lines come before the rows, and the cursor rests on the last.
    let visible = rows.iter().take(height.saturating_sub(4));
    let table = output::render_table(HEADER, visible.map(Row::cells));
    let error = output::escape(fleet.error().unwrap_or_default());
    [totals, error].into_iter().chain(table.lines().map(str::to_owned)).collect()
}

fn rows(fleet: &Fleet, order: Order) -> Vec<Row<'_>> {
    let mut rows = Vec::from_iter(fleet.running().map(|entry| {
        let sample = fleet.current(entry);
        let expires_at = system_time(entry.state.expires_at);
        Row {
            state: &entry.state,
            cpus: sample.and_then(|sample| sample.cpus),
            stats: sample.map(|sample| sample.stats).unwrap_or_default(),
            time_left: (expires_at)
                .map(|time| time.elapsed().err().map(|early| early.duration()).unwrap_or_default()),
        }
    }));
    rows.sort_by_key(|row| match order {
        // In whole percents, as shown, so that idle sandboxes keep their places.
        Order::Cpu => u64::MAX - (row.cpus.unwrap_or(0.0) * 100.0).round() as u64,
        Order::Memory => u64::MAX - row.stats.memory_bytes.unwrap_or(0),
        Order::Time => row.time_left.map_or(u64::MAX, |left| left.as_secs()),
    });
    rows
}

impl Row<'_> {
    fn cells(&self) -> [String; 8] {
        let limits = self.state.limits.as_ref();
        let memory_limit = limits.and_then(|limits| limits.memory_bytes);
        let memory_share = (self.stats.memory_bytes.zip(memory_limit))
            .map(|(used, limit)| used as f64 / limit as f64);
        [
            self.state.id.chars().take(12).collect(),
            self.state.name.clone(),
            self.state.owner.clone(),
            of_limit(self.cpus, limits.and_then(|limits| limits.cpus), percent),
            of_limit(self.stats.memory_bytes, memory_limit, format_size),
            of_limit(memory_share, None, percent),
            of_limit(self.stats.pids, None, |pids| pids.to_string()),
            of_limit(self.time_left, None, output::rounded),
        ]
    }

    fn json(&self) -> Value {
        let limits = self.state.limits.as_ref();
        json!({
            "id": self.state.id,
            "name": json::text(&self.state.name),
            "owner": self.state.owner,
            "cpus": self.cpus,
            "cpus_limit": limits.and_then(|limits| limits.cpus),
            "memory_bytes": self.stats.memory_bytes,
            "memory_limit_bytes": limits.and_then(|limits| limits.memory_bytes),
            "pids": self.stats.pids,
            "seconds_left": self.time_left.map(|left| left.as_secs()),
        })
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The terminal's alternate screen, with no cursor and no wrapping, until this is dropped.
struct FullScreen;

impl FullScreen {
    fn enter() -> io::Result<Self> {
        write_now("\x1b[?1049h\x1b[?25l\x1b[?7l").map(|()| Self)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = write_now("\x1b[?7h\x1b[?25h\x1b[?1049l");
    }
}

fn write_now(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
