package checkpoint

import (
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// record is a stored checkpoint.
type record struct {
	protocol.Checkpoint
	seq          int64
	root         *entry
	conversation string
}

func (r *record) setRoot(root *entry) {
	r.root, r.Files, r.Bytes, r.Skipped = root, root.files, root.bytes, root.skipped
}

// records takes what follows the table's name in the query.
func (d *database) records(clauses string, args ...any) (found []record, err error) {
	err = d.each(func(rows *sql.Rows) error {
		var r record
		var at int64
		var root, restore []byte
		if err := rows.Scan(&r.seq, &r.ID, &at, &r.Cause, &r.Label, &r.Session, &root, &r.Changed, &restore, &r.conversation, &r.End); err != nil {
			return err
		}
		e, err := decodeEntry(root)
		r.At = time.UnixMilli(at).UTC()
		r.setRoot(e)
		err = errors.Join(err, json.Unmarshal(restore, &r.Restore))
		found = append(found, r)
		return err
	}, "SELECT seq, id, at, cause, label, session, root, changed, restore, conversation, ended_in FROM checkpoints "+clauses, args...)
	return found, err
}

func (d *database) record(id string) (record, error) {
	found, err := d.records("WHERE id = ?", id)
	if err != nil {
		return record{}, err
	} else if len(found) == 0 {
		return record{}, protocol.Errorf(protocol.CodeNotFound, `the project has no checkpoint %.64q: see "carrel checkpoint ls"`, id)
	}
	return found[0], nil
}

// newest has no root if there is none.
func (d *database) newest() (record, error) {
	found, err := d.records("ORDER BY seq DESC LIMIT 1")
	return append(found, record{})[0], err
}

// save adds a record, or updates its note of a restore.
func (d *database) save(r record) error {
	restore, err := json.Marshal(r.Restore)
	if err == nil {
		err = d.exec("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, '') ON CONFLICT (id) DO UPDATE SET restore = excluded.restore",
			r.ID, r.At.UnixMilli(), r.Cause, r.Label, r.Session, r.root.append(nil), r.Changed, string(restore), r.conversation)
	}
	if err != nil {
		return err
	}
	return d.commit()
}
