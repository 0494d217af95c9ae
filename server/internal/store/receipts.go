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
	return all(ctx, s, scanReceipt, "SELECT seq, entry, mac FROM receipts WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit)
}

// ReceiptsBefore returns the last receipts that precede seq, newest first.
// With a user, it returns only theirs.
func (s *Store) ReceiptsBefore(ctx context.Context, user string, seq int64, limit int) ([]Receipt, error) {
	if user == "" {
		return all(ctx, s, scanReceipt, "SELECT seq, entry, mac FROM receipts WHERE seq < ? ORDER BY seq DESC LIMIT ?", seq, limit)
	}
	return all(ctx, s, scanReceipt, "SELECT seq, entry, mac FROM receipts WHERE user = ? AND seq < ? ORDER BY seq DESC LIMIT ?", user, seq, limit)
}
