-- What format 3 has beyond format1.sql.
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

UPDATE sessions SET host_run = '{"digests":{".envrc":"d"}}';
INSERT INTO rules VALUES ('r1', 'host', 'a.test:443', 'alice', 'p1', 's1', 1, 1, 'private', 1700000000000);
INSERT INTO rules VALUES ('r2', 'git', 'a.test/app', '', NULL, NULL, 0, 0, '', -62135596800000);
INSERT INTO approvals VALUES ('a1', 'host', 'b.test:22', 'alice', 'p1', 's1', 1700000000000, 1700000001000);
INSERT INTO secrets VALUES ('alice', 'KEY', '[]', x'05', 1700000000000);
INSERT INTO image_registries VALUES ('sha256:0', '{}');
PRAGMA user_version = 3;
