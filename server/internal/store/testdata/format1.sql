-- A database of format 1, with one row in each table.
CREATE TABLE projects (
	id         TEXT PRIMARY KEY,
	user       TEXT NOT NULL,
	name       TEXT NOT NULL,
	path       TEXT NOT NULL UNIQUE,
	created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
	id         TEXT PRIMARY KEY,
	alias      TEXT UNIQUE,
	project    TEXT NOT NULL REFERENCES projects,
	name       TEXT NOT NULL,
	memory     INTEGER NOT NULL,
	running    INTEGER NOT NULL,
	notice     TEXT NOT NULL,
	viewed_at  INTEGER NOT NULL,
	created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE removed_sessions (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE sandboxes (
	id           TEXT PRIMARY KEY,
	session      TEXT NOT NULL UNIQUE REFERENCES sessions ON DELETE CASCADE,
	container    TEXT NOT NULL,
	link_socket  TEXT NOT NULL,
	guest_key    BLOB NOT NULL,
	memory       INTEGER NOT NULL,
	oom_kills    INTEGER NOT NULL,
	pid_refusals INTEGER NOT NULL
) STRICT;

CREATE TABLE credentials (
	id         TEXT PRIMARY KEY,
	kind       TEXT NOT NULL,
	hash       BLOB NOT NULL UNIQUE,
	user       TEXT NOT NULL,
	name       TEXT NOT NULL,
	session    TEXT NOT NULL,
	parent     TEXT NOT NULL,
	created_at INTEGER NOT NULL,
	expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE receipts (
	seq   INTEGER PRIMARY KEY,
	entry TEXT NOT NULL,
	mac   BLOB NOT NULL,
	user  TEXT GENERATED ALWAYS AS (entry ->> 'user') VIRTUAL
) STRICT;
CREATE INDEX receipts_by_user ON receipts (user, seq);

INSERT INTO projects VALUES ('p1', 'alice', 'app', '/srv/app', 1700000000000);
INSERT INTO sessions VALUES ('s1', 'mine', 'p1', 'work', 2147483648, 1,
	'{"kind":"memory","message":"killed","at":"2023-11-14T22:13:20Z"}', 1700000000000, 1700000000000);
INSERT INTO removed_sessions VALUES ('gone');
INSERT INTO sandboxes VALUES ('b1', 's1', 'c1', '/data/links/b1/link.sock', x'0102', 1073741824, 3, 4);
INSERT INTO credentials VALUES ('k1', 'api', x'09', 'alice', 'ci', '', 'k0', 1700000000000, 1700000001000);
INSERT INTO receipts (seq, entry, mac) VALUES (1, '{"user":"alice"}', x'07');
PRAGMA user_version = 1;
