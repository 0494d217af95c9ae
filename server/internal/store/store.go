// Package store keeps Carrel's records in SQLite.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"time"

	_ "modernc.org/sqlite" // The database/sql driver.
)

// ErrNotFound means that no record matched.
var ErrNotFound = errors.New("no such record")

// Store is an open database. A write is on disk when its call returns.
type Store struct{ db *sql.DB }

// Open opens or creates the database at path and migrates it. A database from a newer Carrel is refused and left
// unchanged.
func Open(ctx context.Context, path string) (*Store, error) {
	return create(ctx, path, "_pragma=synchronous(FULL)&_pragma=foreign_keys(ON)&_txlock=immediate", migrations)
}

// OpenVersioned is Open for another database, with its own connection options and migration steps.
func OpenVersioned(ctx context.Context, path, options string, steps []string) (*sql.DB, error) {
	s, err := create(ctx, path, options, steps)
	if err != nil {
		return nil, err
	}
	return s.db, nil
}

func create(ctx context.Context, path, options string, steps []string) (*Store, error) {
	// The file is created here to make it private, and SQLite gives its journal files the same mode. An existing
	// file is not opened, since closing it would drop the locks of this process's other connections.
	if file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return open(path, options, func(db *sql.DB) error { return migrate(ctx, db, steps) })
}

// OpenReadOnly opens an existing database, which a server may be using.
func OpenReadOnly(ctx context.Context, path string) (*Store, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return open(path, "mode=ro", func(db *sql.DB) error {
		_, err := formatVersion(ctx, db, len(migrations))
		return err
	})
}

func open(path, options string, prepare func(*sql.DB) error) (*Store, error) {
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(10000)&" + options}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	// One connection is enough, because statements are short, and it keeps writers from conflicting.
	db.SetMaxOpenConns(1)
	if err := prepare(db); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return &Store{db}, nil
}

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

// Ping fails unless the database can be read.
func (s *Store) Ping(ctx context.Context) error { return s.exec(ctx, "SELECT 1 FROM projects LIMIT 1") }

func (s *Store) exec(ctx context.Context, query string, args ...any) error {
	_, err := s.db.ExecContext(ctx, query, args...)
	return err
}

type row interface{ Scan(dest ...any) error }

func queryAll[T any](ctx context.Context, s *Store, scan func(row) (T, error), query string, args ...any) ([]T, error) {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var found []T
	for rows.Next() {
		record, err := scan(rows)
		if err != nil {
			return nil, err
		}
		found = append(found, record)
	}
	return found, rows.Err()
}

func queryOne[T any](ctx context.Context, s *Store, scan func(row) (T, error), query string, args ...any) (T, error) {
	record, err := scan(s.db.QueryRowContext(ctx, query, args...))
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return record, err
}

// millis scans a column of Unix milliseconds into a time. NULL is the zero time.
type millis struct{ t *time.Time }

func (m millis) Scan(value any) error {
	if value == nil {
		*m.t = time.Time{}
		return nil
	}
	ms, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time column holds %T", value)
	}
	*m.t = time.UnixMilli(ms).UTC()
	return nil
}
