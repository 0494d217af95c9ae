package api

import (
	"math"
	"strconv"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	defaultReceipts = 100
	maxReceipts     = 1000
)

// listReceipts shows a user their own. The operator, unless acting as a named
// user, sees everyone's.
func (s *Server) listReceipts(c *call) (any, error) {
	before, err := c.queryNumber("before", math.MaxInt64, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	limit, err := c.queryNumber("limit", defaultReceipts, maxReceipts)
	if err != nil {
		return nil, err
	}
	whose := c.user
	if c.operator && c.r.Header.Get(protocol.OperatorHeader) == "" {
		whose = ""
	}
	return s.Receipts.List(c.r.Context(), whose, before, int(limit))
}

func (c *call) queryNumber(key string, fallback, most int64) (int64, error) {
	text := c.r.URL.Query().Get(key)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 || n > most {
		return 0, protocol.Errorf(protocol.CodeInvalid, "%q must be a whole number from 1 to %d", key, most)
	}
	return n, nil
}
