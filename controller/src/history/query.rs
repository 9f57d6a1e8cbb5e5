//! ListHistory's filters and pages.

use prost::Message;
use rusqlite::{Connection, OptionalExtension, ToSql};
use sandgate_proto::{
    Failure,
    v1::{HistoryEvent, ListHistoryRequest, ListHistoryResponse},
};

use super::{
    entry::{Entry, micros, timestamp},
    limits::{DEFAULT_PAGE_SIZE, MAX_PAGE_BYTES, MAX_PAGE_SIZE},
};
use crate::model::{Identity, Name, Scope};

/// An event's place in the order of all events: its time, and then its row.
type Position = (i64, i64);

/// A column, and the value that it must have. The first of a query chooses its index.
type Filter = (&'static str, String);

pub struct Query {
    sandbox: Option<Name>,
    /// Whose sandboxes the caller may see. None for all.
    visible_owner: Option<String>,
    filters: Vec<Filter>,
    /// Both ends are excluded.
    range: (Position, Position),
    newest_first: bool,
    is_first_page: bool,
    page_size: usize,
}

impl Query {
    pub fn parse(scope: Scope, request: ListHistoryRequest) -> Result<Self, Failure> {
        let sandbox = Name::parse_optional(&request.sandbox).map_err(|_| {
            Failure::invalid("sandbox", "is not a sandbox's name, its id, or the start of its id")
        })?;
        let visible_owner = match scope {
            Scope::All => None,
            Scope::Owner(owner) => Some(owner.to_string()),
        };
        let mut filters = Vec::from_iter(visible_owner.clone().map(|owner| ("owner", owner)));
        for (column, value) in [("identity", request.identity), ("owner", request.owner)] {
            if !value.is_empty() {
                Identity::parse(&value).map_err(|_| Failure::invalid(column, "is no identity"))?;
                filters.push((column, value));
            }
        }

        let mut range = ((request.since.map_or(i64::MIN, micros), -1), (i64::MAX, i64::MAX));
        if !request.page_token.is_empty() {
            let last = parse_token(&request.page_token).ok_or_else(|| {
                Failure::invalid("page_token", "give the `next_page_token` of the last page")
            })?;
            match request.newest_first {
                true => range.1 = last,
                false => range.0 = range.0.max(last),
            }
        }
        Ok(Self {
            sandbox,
            visible_owner,
            filters,
            range,
            newest_first: request.newest_first,
            is_first_page: request.page_token.is_empty(),
            page_size: match request.page_size as usize {
                0 => DEFAULT_PAGE_SIZE,
                size => size.min(MAX_PAGE_SIZE),
            },
        })
    }

    /// The outer error is the database's, and the inner one the caller's.
    pub fn run(
        &self,
        database: &Connection,
    ) -> rusqlite::Result<Result<ListHistoryResponse, Failure>> {
        let mut filters = self.filters.clone();
        if let Some(text) = &self.sandbox {
            let Some(filter) = self.find_sandbox(database, text.as_str())? else {
                let problem = format!("several ids start with {text}; give more of it");
                return Ok(Err(Failure::invalid("sandbox", problem)));
            };
            filters.insert(0, filter);
        }
        let mut rows = self.select(database, &filters)?;
        if !filters.is_empty() {
            rows.extend(self.select(database, &[("owner", String::new())])?);
            rows.sort_by(|a, b| if self.newest_first { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });
        }

        let (mut page, mut bytes, found) = (ListHistoryResponse::default(), 0, rows.len());
        for ((time, id), encoded) in rows {
            let damaged = |_| Entry::gap("damaged", 1, Some(timestamp(time))).event;
            page.events.push(HistoryEvent::decode(&*encoded).unwrap_or_else(damaged));
            bytes += encoded.len();
            if page.events.len() == self.page_size || bytes > MAX_PAGE_BYTES {
                if page.events.len() < found {
                    page.next_page_token = format!("{time}.{id}");
                }
                break;
            }
        }
        Ok(Ok(page))
    }

    /// Adds events that are newer than all stored ones, if this is the page for them.
    pub fn add_newest(&self, page: &mut ListHistoryResponse, events: Vec<HistoryEvent>) {
        if self.newest_first && self.is_first_page {
            page.events.splice(..0, events);
        } else if !self.newest_first && page.next_page_token.is_empty() {
            page.events.extend(events);
        }
    }

    /// Tries an id, a name, and then the start of an id. None if several ids start that way.
    fn find_sandbox(&self, database: &Connection, text: &str) -> rusqlite::Result<Option<Filter>> {
        let first_between = |column: &str, low: &str, high: &str| {
            let select = format!(
                "SELECT {column} FROM events INDEXED BY by_{column}
                 WHERE {column} BETWEEN ?1 AND ?2 AND (?3 IS NULL OR owner = ?3)
                 ORDER BY {column} LIMIT 1"
            );
            let values = (low, high, &self.visible_owner);
            database.query_row(&select, values, |row| row.get::<_, String>(0)).optional()
        };
        for column in ["sandbox_id", "sandbox_name"] {
            if let Some(found) = first_between(column, text, text)? {
                return Ok(Some((column, found)));
            }
        }
        // `!` sorts before every character of an id, and `~` after.
        let end = format!("{text}~");
        let Some(id) = first_between("sandbox_id", text, &end)? else {
            return Ok(Some(("sandbox_id", text.to_owned())));
        };
        let second = first_between("sandbox_id", &format!("{id}!"), &end)?;
        Ok(second.is_none().then_some(("sandbox_id", id)))
    }

    /// Up to one row more than a page, which shows that there is a next page.
    fn select(
        &self,
        database: &Connection,
        filters: &[Filter],
    ) -> rusqlite::Result<Vec<(Position, Vec<u8>)>> {
        let index = filters.first().map_or("time", |(column, _)| column);
        let equal: String =
            filters.iter().map(|(column, _)| format!(" AND {column} = ?")).collect();
        let (order, limit) = (if self.newest_first { "DESC" } else { "ASC" }, self.page_size + 1);
        let mut select = database.prepare(&format!(
            "SELECT time, id, event FROM events INDEXED BY by_{index}
             WHERE time BETWEEN ?1 AND ?3 AND (time > ?1 OR id > ?2) AND (time < ?3 OR id < ?4)
             {equal} ORDER BY time {order}, id {order} LIMIT {limit}"
        ))?;
        let (low, high) = &self.range;
        let mut values: Vec<&dyn ToSql> = vec![&low.0, &low.1, &high.0, &high.1];
        values.extend(filters.iter().map(|(_, value)| value as &dyn ToSql));
        let rows =
            select.query_map(&*values, |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))?;
        rows.collect()
    }
}

fn parse_token(token: &str) -> Option<Position> {
    let (time, id) = token.split_once('.')?;
    Some((time.parse().ok()?, id.parse().ok()?))
}
