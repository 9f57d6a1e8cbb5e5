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
use crate::model::{Identity, Name, SandboxId, Scope};

/// A column, and the value that it must have. The first of a query chooses its index.
type Filter = (&'static str, String);

pub struct Query {
    sandbox: Option<Name>,
    /// The events are those of this service of `sandbox`.
    service: Option<String>,
    /// Whose sandboxes the caller may see. None for all.
    visible_owner: Option<String>,
    filters: Vec<Filter>,
    /// The first and the last time to include.
    range: (i64, i64),
    newest_first: bool,
    is_first_page: bool,
    page_size: usize,
}

impl Query {
    pub fn parse(scope: Scope, request: ListHistoryRequest) -> Result<Self, Failure> {
        let (sandbox, service) = match request.sandbox.split_once('/') {
            Some((parent, service)) if !parent.is_empty() => (parent, Some(service.to_owned())),
            _ => (&*request.sandbox, None),
        };
        let sandbox = Name::parse_optional(sandbox).map_err(|_| {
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

        let mut range = (request.since.map_or(i64::MIN, micros), i64::MAX);
        if !request.page_token.is_empty() {
            let next: i64 = request.page_token.parse().map_err(|_| {
                Failure::invalid("page_token", "give the `next_page_token` of the last page")
            })?;
            match request.newest_first {
                true => range.1 = next,
                false => range.0 = range.0.max(next),
            }
        }
        Ok(Self {
            sandbox,
            service,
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
        let (mut filters, mut gaps_owner) = (self.filters.clone(), self.owner().cloned());
        if let Some(text) = &self.sandbox {
            let Some(filter) = self.find_sandbox(database, text.as_str())? else {
                let problem = format!("several ids start with {text}; give more of it");
                return Ok(Err(Failure::invalid("sandbox", problem)));
            };
            filters.insert(0, filter);
            let (parent, owner) = self.newest_sandbox(database, &filters[0])?.unzip();
            // Several owners may have a sandbox of one name.
            if filters[0].0 == "sandbox_id" || self.service.is_some() {
                gaps_owner = gaps_owner.or(owner);
            }
            if let Some(service) = &self.service {
                let id = parent.and_then(|id| SandboxId::parse(&id).ok());
                let Some(id) = id else { return Ok(Ok(ListHistoryResponse::default())) };
                filters[0] = ("sandbox_id", id.of_service(service).to_string());
            }
        }
        let source = match filters.first() {
            Some((column, _)) => format!("INDEXED BY {}", self.index_on(column)),
            None => "NOT INDEXED".to_owned(),
        };
        let equal = filters.iter().map(|(column, _)| format!(" AND {column} = ?"));
        let events = format!("{source} WHERE sandbox_id <> ''{}", String::from_iter(equal));
        let mut rows = self.select(database, &events, filters.iter().map(|(_, value)| value))?;
        let of_owner = if gaps_owner.is_some() { " AND owner IN ('', ?)" } else { "" };
        let gaps = format!("INDEXED BY by_sandbox_id WHERE sandbox_id = ''{of_owner}");
        rows.extend(self.select(database, &gaps, &gaps_owner)?);
        rows.sort_by(|a, b| if self.newest_first { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });

        let (mut page, mut bytes) = (ListHistoryResponse::default(), 0);
        for (time, encoded) in rows {
            if page.events.len() == self.page_size || bytes > MAX_PAGE_BYTES {
                page.next_page_token = time.to_string();
                break;
            }
            let damaged = |_| Entry::gap("damaged", "", 1, Some(timestamp(time))).event;
            page.events.push(HistoryEvent::decode(&*encoded).unwrap_or_else(damaged));
            bytes += encoded.len();
        }
        Ok(Ok(page))
    }

    /// Adds events that are newer than all stored ones, if this is the page for them.
    pub fn add_newest(&self, page: &mut ListHistoryResponse, mut events: Vec<HistoryEvent>) {
        events.retain(|gap| {
            gap.owner.is_empty() || self.owner().is_none_or(|owner| *owner == gap.owner)
        });
        if self.newest_first && self.is_first_page {
            page.events.splice(..0, events);
        } else if !self.newest_first && page.next_page_token.is_empty() {
            page.events.extend(events);
        }
    }

    /// Tries an id, a name, and then the start of an id. None if several ids start that way.
    fn find_sandbox(&self, database: &Connection, text: &str) -> rusqlite::Result<Option<Filter>> {
        let first_between = |column: &str, low: &str, high: &str| {
            let index = self.index_on(column);
            let of_owner = if self.visible_owner.is_some() { "owner = ?3" } else { "?3 IS NULL" };
            let select = format!(
                "SELECT {column} FROM events INDEXED BY {index}
                 WHERE {column} BETWEEN ?1 AND ?2 AND {of_owner}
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

    /// The id and the owner of the last sandbox that matches. A name may have been used before.
    fn newest_sandbox(
        &self,
        database: &Connection,
        (column, value): &Filter,
    ) -> rusqlite::Result<Option<(String, String)>> {
        let of_owner = if self.owner().is_some() { "owner = ?2" } else { "?2 IS NULL" };
        let select = format!(
            "SELECT sandbox_id, owner FROM events INDEXED BY {}
             WHERE {column} = ?1 AND {of_owner} ORDER BY time DESC LIMIT 1",
            self.index_on(column)
        );
        database.query_row(&select, (value, self.owner()), |row| row.try_into()).optional()
    }

    /// The one owner that the answer is about, if there is one.
    fn owner(&self) -> Option<&String> {
        self.filters.iter().find(|(column, _)| *column == "owner").map(|(_, owner)| owner)
    }

    /// An owner's query reads no other owner's events, so that it is quick however many there are.
    fn index_on(&self, column: &str) -> String {
        match self.visible_owner.is_some() && column != "owner" {
            true => format!("by_owner_{column}"),
            false => format!("by_{column}"),
        }
    }

    /// Up to one row more than a page, which shows where the next page begins.
    fn select<'a>(
        &'a self,
        database: &Connection,
        clause: &str,
        values: impl IntoIterator<Item = &'a String>,
    ) -> rusqlite::Result<Vec<(i64, Vec<u8>)>> {
        let (order, limit) = (if self.newest_first { "DESC" } else { "ASC" }, self.page_size + 1);
        let mut select = database.prepare(&format!(
            "SELECT time, event FROM events {clause} AND time BETWEEN ? AND ?
             ORDER BY time {order} LIMIT {limit}"
        ))?;
        let mut values = Vec::from_iter(values.into_iter().map(|value| value as &dyn ToSql));
        values.extend([&self.range.0 as &dyn ToSql, &self.range.1]);
        select.query_map(&*values, |row| <(i64, Vec<u8>)>::try_from(row))?.collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_no_request_lifts_the_owners_filter_or_the_pages_limit(
            sandbox in "[a-c0/ ]{0,5}",
            owner in "(ann|bob|[ -~]{0,3})?",
            page_token in "(-?[0-9]{1,20}|[a-z])?",
            page_size in any::<u32>(),
            newest_first in any::<bool>(),
        ) {
            let request = ListHistoryRequest {
                sandbox, owner, page_token, page_size, newest_first, ..Default::default()
            };
            match Query::parse(Scope::Owner(Identity::parse("ann").unwrap()), request) {
                Ok(query) => {
                    prop_assert_eq!(&query.filters[0], &("owner", "ann".to_owned()));
                    prop_assert!((1..=MAX_PAGE_SIZE).contains(&query.page_size));
                }
                Err(failure) => {
                    let field = failure.metadata["field"].as_str();
                    prop_assert!(["sandbox", "owner", "page_token"].contains(&field));
                }
            }
        }
    }
}
