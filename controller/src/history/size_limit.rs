//! Keeps the file within `max_size`.
//!
//! Each owner's files, hosts and other events are three groups, and the largest group loses its
//! oldest events. So a flood cannot remove other owners' events, or its own owner's commands.

use rusqlite::{Connection, OptionalExtension};

use super::entry::{Entry, timestamp};

/// A group loses one part in this many at a time.
const PARTS: i64 = 10;

struct Group {
    owner: String,
    class: i64,
    events: i64,
    bytes: i64,
}

/// Returns a gap for each group that has lost events, in place of that group's earlier gap.
pub fn apply(database: &Connection, max_bytes: u64) -> rusqlite::Result<Vec<Entry>> {
    let (max_bytes, mut gaps) = (max_bytes as i64, Vec::<Entry>::new());
    if used_bytes(database)? <= max_bytes {
        return Ok(gaps);
    }
    let mut groups = groups(database)?;
    // Goes 5 % further, since finding the groups reads the whole file.
    while used_bytes(database)? > max_bytes - max_bytes / 20
        && let Some(group) = groups.iter_mut().filter(|it| it.events > 0).max_by_key(|it| it.bytes)
        && let Some(until) = remove_oldest(database, group)?
    {
        let key = Some(format!("size_limit {} {}", group.class, group.owner));
        gaps.retain(|gap| gap.key != key);
        let gap = Entry::gap("size_limit", &group.owner, 0, Some(timestamp(until)));
        gaps.push(Entry { key, ..gap });
    }
    for Entry { key, .. } in &gaps {
        database.execute("DELETE FROM events WHERE sandbox_id = '' AND key = ?1", [key])?;
    }
    Ok(gaps)
}

fn used_bytes(database: &Connection) -> rusqlite::Result<i64> {
    let select = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    database.query_row(select, [], |row| row.get(0))
}

/// A row's other columns and its indexes take about 300 bytes.
fn groups(database: &Connection) -> rusqlite::Result<Vec<Group>> {
    let mut select = database.prepare(
        "SELECT owner, class, count(*), sum(length(event) + 300) FROM events
         WHERE class = ?1 GROUP BY owner",
    )?;
    let mut groups = Vec::new();
    // A class at a time, so that the index gives the owners in order and nothing is sorted.
    for class in 0..Entry::CLASSES as i64 {
        for row in select.query_map([class], |row| <(String, i64, i64, i64)>::try_from(row))? {
            let (owner, class, events, bytes) = row?;
            groups.push(Group { owner, class, events, bytes });
        }
    }
    Ok(groups)
}

/// Returns the time of the last event that it removed.
fn remove_oldest(database: &Connection, group: &mut Group) -> rusqlite::Result<Option<i64>> {
    const OF_GROUP: &str = "FROM events WHERE owner = ?1 AND class = ?2";
    let (owner, class, count) = (&group.owner, group.class, (group.events + PARTS - 1) / PARTS);
    let last = format!("SELECT time {OF_GROUP} ORDER BY time LIMIT 1 OFFSET ?3");
    let last = database.query_row(&last, (owner, class, count - 1), |row| row.get(0)).optional()?;
    database.execute(&format!("DELETE {OF_GROUP} AND time <= ?3"), (owner, class, last))?;
    group.bytes -= group.bytes / group.events * count;
    group.events -= count;
    Ok(last)
}
