package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The actions of a tool's receipts: one before it runs, and one for its outcome.
const (
	ToolCall   = "tool.call"
	ToolResult = "tool.result"
)

// Digest is the SHA-256 of a text, as a receipt holds it.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// toolCalls holds, by call id, the digests that a tool call was allowed with, until the call's result is seen.
type toolCalls map[string]map[string]string

// check verifies that each digest in a tool's receipt matches its text, and that what the worker reports it ran is what was
// allowed.
func (calls toolCalls) check(stored store.Receipt) error {
	var r protocol.Receipt
	if !strings.Contains(stored.Entry, `"tool.`) || json.Unmarshal([]byte(stored.Entry), &r) != nil {
		return nil //nolint:nilerr // An entry that cannot be decoded is not a tool's receipt.
	}
	if r.Action != ToolCall && r.Action != ToolResult {
		return nil
	}
	for _, key := range []string{"input", "jail"} {
		if text, held := r.Detail[key]; held && Digest(text) != r.Detail[key+"_sha256"] {
			return fmt.Errorf("%w: the %s in receipt %d does not match its digest", ErrBroken, key, stored.Seq)
		}
	}
	id := r.Detail["call"]
	if r.Action == ToolCall && r.Verdict == Allow {
		calls[id] = map[string]string{
			"input_sha256": r.Detail["input_sha256"], "jail_sha256": r.Detail["jail_sha256"], "binary_sha256": r.Detail["binary_sha256"],
		}
	} else if r.Action == ToolResult {
		defer delete(calls, id)
		for key, allowed := range calls[id] {
			if used, ran := r.Detail[key]; ran && used != allowed {
				return fmt.Errorf("%w: receipt %d has another %s than its call was allowed with", ErrBroken, stored.Seq, key)
			}
		}
	}
	return nil
}
