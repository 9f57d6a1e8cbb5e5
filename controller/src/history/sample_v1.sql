-- A history of version 1, with one running command. Never change this file.
PRAGMA auto_vacuum = FULL;
CREATE TABLE events (
    time INTEGER PRIMARY KEY,
    sandbox_id TEXT NOT NULL,
    sandbox_name TEXT NOT NULL,
    owner TEXT NOT NULL,
    identity TEXT NOT NULL,
    class INTEGER NOT NULL,
    key TEXT,
    running INTEGER NOT NULL,
    event BLOB NOT NULL
) STRICT;
CREATE INDEX by_sandbox_id ON events (sandbox_id);
CREATE INDEX by_sandbox_name ON events (sandbox_name);
CREATE INDEX by_identity ON events (identity);
CREATE INDEX by_owner ON events (owner);
CREATE INDEX by_owner_sandbox_id ON events (owner, sandbox_id);
CREATE INDEX by_owner_sandbox_name ON events (owner, sandbox_name);
CREATE INDEX by_key ON events (sandbox_id, key) WHERE key IS NOT NULL;
CREATE INDEX by_running ON events (sandbox_id) WHERE running = 1;
PRAGMA user_version = 1;
INSERT INTO events VALUES (1000000, 'a1', 'box', 'ann', 'ci', 0, '1 7 p', 1,
    X'0a020801100a1a0261312203626f782a03616e6e320263695201705a026c73');
