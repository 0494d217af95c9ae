package store

import (
	"context"
	"database/sql"
	"io"
)

// CopyPages makes a consistent copy of any SQLite database while others write to it. It needs no temporary file,
// and does not depend on the schema. begin is called with the copy's size, and returns the writer to copy to.
func CopyPages(ctx context.Context, path string, begin func(size int64) (io.Writer, error)) error {
	s, err := open(path, "mode=ro", func(*sql.DB) error { return nil })
	if err != nil {
		return err
	}
	defer s.Close()
	return transact(ctx, s.db, func(tx *sql.Tx) error {
		var size int64
		const sizeQuery = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
		if err := tx.QueryRowContext(ctx, sizeQuery).Scan(&size); err != nil {
			return err
		}
		to, err := begin(size)
		if err != nil || size == 0 {
			return err
		}
		pages, err := tx.QueryContext(ctx, "SELECT data FROM sqlite_dbpage ORDER BY pgno")
		if err != nil {
			return err
		}
		defer pages.Close()
		for pages.Next() {
			var page sql.RawBytes
			if err := pages.Scan(&page); err != nil {
				return err
			}
			if _, err := to.Write(page); err != nil {
				return err
			}
		}
		return pages.Err()
	})
}
