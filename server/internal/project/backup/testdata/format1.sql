-- The database of a backup in format 1. It is never edited.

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

ALTER TABLE sessions ADD COLUMN host_run TEXT NOT NULL DEFAULT 'null';

CREATE TABLE rules (
	id         TEXT PRIMARY KEY,
	kind       TEXT NOT NULL,
	subject    TEXT NOT NULL,
	user       TEXT NOT NULL,
	project    TEXT REFERENCES projects ON DELETE CASCADE,
	session    TEXT REFERENCES sessions ON DELETE CASCADE,
	allow      INTEGER NOT NULL,
	once       INTEGER NOT NULL,
	extra      TEXT NOT NULL,
	expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE approvals (
	id         TEXT PRIMARY KEY,
	kind       TEXT NOT NULL,
	subject    TEXT NOT NULL,
	user       TEXT NOT NULL,
	project    TEXT NOT NULL,
	session    TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
	created_at INTEGER NOT NULL,
	expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE secrets (
	user       TEXT NOT NULL,
	name       TEXT NOT NULL,
	bindings   TEXT NOT NULL,
	sealed     BLOB NOT NULL,
	updated_at INTEGER NOT NULL,
	PRIMARY KEY (user, name)
) STRICT;

CREATE TABLE image_registries (image TEXT NOT NULL, json TEXT NOT NULL) STRICT;

PRAGMA user_version = 3;
INSERT INTO projects VALUES ('project000000001', 'alice', 'app', '/var/lib/carrel/projects/project000000001', 0);
INSERT INTO projects VALUES ('project000000002', 'alice', 'outside', '/srv/outside', 0);
INSERT INTO sessions VALUES ('session000000001', NULL, 'project000000001', 'app', 0, 1, 'null', 0, 0, 'null');
INSERT INTO sandboxes VALUES ('sandbox000000001', 'session000000001', 'container', '', x'00', 0, 0, 0);
