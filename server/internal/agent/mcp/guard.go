package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxBusy bounds a caller's calls in progress.
const maxBusy = 16

// guard lets no tool run before its receipt is on the disk.
func (c call) guard(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		asked, isCall := request.(*sdk.CallToolRequest)
		if !isCall || asked.Params == nil {
			return next(ctx, method, request)
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.ctx, cancel)()
		var t tool
		if at := slices.IndexFunc(c.tools, func(t tool) bool { return t.name == asked.Params.Name }); at >= 0 {
			t = c.tools[at]
		}
		leave, err := c.enter()
		if err == nil {
			defer leave()
			err = c.admit(t, asked.Params)
		}
		if err != nil {
			var refused sdk.CallToolResult
			refused.SetError(c.explain(ctx, err))
			return &refused, nil
		}
		return next(ctx, method, request)
	}
}

func (c call) receipt(action, verdict, reason string) protocol.Receipt {
	receipt := c.by.Receipt(action, verdict, reason)
	if c.isOutside() {
		receipt.Detail["credential"] = c.by.Token
	}
	return receipt
}

// enter applies the limits.
func (c call) enter() (leave func(), err error) {
	key := c.key()
	c.mu.Lock()
	if err = c.CallRate.Take(key, c.Now()); err == nil && c.busy[key] >= maxBusy {
		err = protocol.Errorf(protocol.CodeLimit, "%d calls are in progress, which is the limit: wait for one to end", maxBusy)
	} else if err == nil {
		c.busy[key]++
	}
	c.mu.Unlock()
	if err != nil {
		c.Receipts.Coalesce(c.receipt("limit", audit.Deny, "too many calls of tools"))
		return nil, err
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.busy[key]--; c.busy[key] == 0 {
			delete(c.busy, key)
		}
	}, nil
}

// audited are the arguments that a receipt holds.
var audited = []string{"command", "path", "port"}

// admit leaves the answer about a tool that the caller cannot see to the SDK, which has a code for it.
func (c call) admit(t tool, params *sdk.CallToolParamsRaw) error {
	receipt := c.receipt("mcp", audit.Allow, "an agent in the sandbox called it")
	if refusal := t.refusal(c); refusal != "" {
		receipt.Verdict, receipt.Reason = audit.Deny, refusal
	} else if c.isOutside() {
		receipt.Reason = "the token's tier allows it"
	}
	receipt.Detail["tool"] = protocol.Clip(params.Name, 64)
	var arguments map[string]any
	_ = json.Unmarshal(params.Arguments, &arguments) // The tool refuses what this cannot read.
	for _, key := range audited {
		if value, given := arguments[key]; given {
			receipt.Detail[key] = protocol.Clip(fmt.Sprint(value), 500)
		}
	}
	if err := c.Receipts.Record(receipt); err != nil {
		return err
	} else if receipt.Verdict == audit.Deny && t.name != "" && c.isOutside() {
		return protocol.Errorf(protocol.CodeForbidden, "%s", receipt.Reason)
	}
	if receipt.Verdict == audit.Allow && t.effect != looks {
		c.session.Touch()
	}
	return nil
}
