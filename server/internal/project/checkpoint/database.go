package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// migrations[i] takes a project's database from format i to i+1. A released entry is never edited.
var migrations = []string{`
-- Chunks and nodes, compressed with zstd, by the SHA-256 of what they were before that.
CREATE TABLE objects (hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL) STRICT;

CREATE TABLE checkpoints (
	seq     INTEGER PRIMARY KEY,
	id      TEXT NOT NULL UNIQUE,
	at      INTEGER NOT NULL, -- Unix milliseconds
	cause   TEXT NOT NULL,
	label   TEXT NOT NULL,
	session TEXT NOT NULL,
	root    BLOB NOT NULL,    -- an entry
	changed INTEGER NOT NULL,
	restore TEXT NOT NULL     -- JSON
) STRICT;
CREATE INDEX checkpoints_by_cause ON checkpoints (cause, at);

-- What the last scan saw of each folder. Without it the next one reads every file.
CREATE TABLE folders (
	path   BLOB NOT NULL UNIQUE, -- with a slash first
	digest BLOB NOT NULL,
	entry  BLOB NOT NULL,
	stamps BLOB NOT NULL         -- 8 bytes for each entry of its node
) STRICT;

-- It has a row while there may be objects that no checkpoint needs.
CREATE TABLE untidy (one INTEGER PRIMARY KEY) STRICT;
`, `
-- A turn has the agent's own name for its conversation, and the id of the checkpoint that it ended in.
ALTER TABLE checkpoints ADD COLUMN conversation TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN ended_in TEXT NOT NULL DEFAULT '';
`}

const (
	// commitEvery bounds a transaction, and so the journal.
	commitEvery = 32 << 20
	// objectCost is what an object takes beside its data.
	objectCost = 96
)

var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(2), zstd.WithWindowSize(chunkSize), zstd.WithEncoderCRC(false))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(2), zstd.WithDecoderMaxMemory(1<<30))
		return d
	})
)

// database is one use of a project's checkpoints, which is always within a transaction.
type database struct {
	ctx  context.Context
	pool *sql.DB
	tx   *sql.Tx
	// used is its size on the disk, and pending what the transaction has added to that.
	used, pending int64
	// held has, by hash, the nodes that a capture had in memory anyway, and those that a restore has made up.
	held map[string]node
	// trial says that nothing is to be committed, and tight that the disk is full.
	trial, tight bool
}

func openDatabase(ctx context.Context, path string) (*database, error) {
	options := "_pragma=synchronous(FULL)&_pragma=temp_store(MEMORY)"
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		options += "&_pragma=auto_vacuum(INCREMENTAL)" // On one that exists, it would be a write.
	}
	pool, err := store.OpenVersioned(ctx, path, options, migrations)
	if err != nil {
		return nil, err
	}
	d := &database{ctx: ctx, pool: pool, held: map[string]node{}}
	if err := d.begin(); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return d, nil
}

func (d *database) begin() (err error) {
	if d.tx, err = d.pool.BeginTx(d.ctx, nil); err != nil {
		return err
	}
	d.pending = 0
	return d.row("SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size").Scan(&d.used)
}

func (d *database) commit() error {
	if err := d.tx.Commit(); err != nil {
		return err
	}
	return d.begin()
}

// close drops what has not been committed.
func (d *database) close() {
	if d.tx != nil {
		_ = d.tx.Rollback()
	}
	_ = d.pool.Close()
}

// Statements are short. The transaction ends with the context, and refuses the next.

func (d *database) exec(query string, args ...any) error {
	_, err := d.tx.Exec(query, args...)
	return err
}

func (d *database) row(query string, args ...any) *sql.Row { return d.tx.QueryRow(query, args...) }

func (d *database) each(scan func(*sql.Rows) error, query string, args ...any) error {
	rows, err := d.tx.Query(query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (d *database) markUntidy() error { return d.exec("INSERT OR IGNORE INTO untidy VALUES (1)") }

var errNoRoom = errors.New("no room")

// put returns the hash of data. What is stored already needs no room.
func (d *database) put(data []byte, limit int64) (string, error) {
	hash := sha256.Sum256(data)
	var stored bool
	if err := d.row("SELECT EXISTS (SELECT 1 FROM objects WHERE hash = ?)", hash[:]).Scan(&stored); err != nil || stored {
		return string(hash[:]), err
	}
	packed := encoder().EncodeAll(data, nil)
	cost := int64(len(packed)) + objectCost
	if d.used+cost > limit {
		return "", errNoRoom
	}
	err := d.exec("INSERT INTO objects VALUES (?, ?)", hash[:], packed)
	if d.used, d.pending = d.used+cost, d.pending+cost; err == nil && d.pending > commitEvery && !d.trial {
		if err = d.markUntidy(); err == nil {
			err = d.commit()
		}
	}
	return string(hash[:]), err
}

var errDamaged = errors.New("the project's checkpoints are damaged")

func (d *database) get(hash []byte) ([]byte, error) {
	var packed []byte
	if err := d.row("SELECT data FROM objects WHERE hash = ?", hash).Scan(&packed); errors.Is(err, sql.ErrNoRows) {
		return nil, fmt.Errorf("%w: %x is missing", errDamaged, hash)
	} else if err != nil {
		return nil, err
	}
	data, err := decoder().DecodeAll(packed, nil)
	if sum := sha256.Sum256(data); err != nil || !bytes.Equal(sum[:], hash) {
		return nil, fmt.Errorf("%w: %x has changed", errDamaged, hash)
	}
	return data, nil
}

// node is empty for anything but a folder.
func (d *database) node(e *entry) (node, error) {
	if !e.is(tree.Dir) {
		return node{}, nil
	} else if n, held := d.held[e.ref]; held {
		return n, nil
	}
	data, err := d.get([]byte(e.ref))
	if err != nil {
		return node{}, err
	}
	return decodeNode(data)
}

// content returns all of a file.
func (d *database) content(e *entry) (content []byte, err error) {
	for hash := range e.chunks() {
		chunk, err := d.get(hash)
		if err != nil {
			return nil, err
		}
		content = append(content, chunk...)
	}
	return content, nil
}

// nodes is node, for two.
func (d *database) nodes(a, b *entry) (node, node, error) {
	first, firstErr := d.node(a)
	second, secondErr := d.node(b)
	return first, second, errors.Join(firstErr, secondErr)
}
