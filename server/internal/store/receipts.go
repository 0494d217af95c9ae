package store

import "context"

// Receipt is one link of the audit chain. Entry is the JSON that MAC covers.
type Receipt struct {
	Seq   int64
	Entry string
	MAC   []byte
}

func scanReceipt(r row) (v Receipt, err error) {
	err = r.Scan(&v.Seq, &v.Entry, &v.MAC)
	return v, err
}

// AddReceipt appends a receipt.
func (s *Store) AddReceipt(ctx context.Context, r Receipt) error {
	return s.exec(ctx, "INSERT INTO receipts (seq, entry, mac) VALUES (?, ?, ?)", r.Seq, r.Entry, r.MAC)
}

// ReceiptsAfter returns the first receipts that follow seq.
func (s *Store) ReceiptsAfter(ctx context.Context, seq int64, limit int) ([]Receipt, error) {
	return queryAll(ctx, s, scanReceipt, "SELECT seq, entry, mac FROM receipts WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit)
}

// ReceiptFilter selects receipts by their user. The zero value selects all receipts.
type ReceiptFilter struct {
	User string
	// Unowned also selects the receipts that have no user.
	Unowned bool
}

// ReceiptsBefore returns the last receipts that precede seq, newest first.
func (s *Store) ReceiptsBefore(ctx context.Context, filter ReceiptFilter, seq int64, limit int) ([]Receipt, error) {
	const last = " ORDER BY seq DESC LIMIT ?2"
	where := func(condition string) string {
		return "SELECT seq, entry, mac FROM receipts WHERE seq < ?1 AND " + condition + last
	}
	switch {
	case filter.User == "":
		return queryAll(ctx, s, scanReceipt, where("true"), seq, limit)
	case filter.Unowned:
		// With OR in place of a union, SQLite would sort every matching receipt.
		query := "SELECT * FROM (" + where("user = ?3") + ") UNION ALL SELECT * FROM (" + where("user IS NULL") + ")" + last
		return queryAll(ctx, s, scanReceipt, query, seq, limit, filter.User)
	}
	return queryAll(ctx, s, scanReceipt, where("user = ?3"), seq, limit, filter.User)
}

// RemoveReceipts deletes at most limit receipts, oldest first, up to the sequence number through. It returns how
// many it deleted.
func (s *Store) RemoveReceipts(ctx context.Context, through int64, limit int) (int64, error) {
	result, err := s.db.ExecContext(ctx,
		"DELETE FROM receipts WHERE seq IN (SELECT seq FROM receipts WHERE seq <= ? ORDER BY seq LIMIT ?)", through, limit)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
