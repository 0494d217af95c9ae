package debug

import (
	"encoding/json"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A page has at most pageItems, and about pageBytes.
	pageItems = 100
	pageBytes = 20 << 10
	// A value is truncated to maxListedText in a list, and to maxResultText as the result of an evaluation.
	maxListedText = 200
	maxResultText = 2000
	// maxRefBytes bounds the memory that one stop's refs hold. Each ref counts as at least refCost.
	maxRefBytes = 32 << 20
	refCost     = 1 << 10
)

// paginate converts the items that fit on one page. The items start at offset. Next is 0 if no items are left.
func paginate[In, Out any](offset int, items []In, limit int, convert func(In) Out) (page []Out, next int) {
	page = []Out{}
	size := 0
	for i, item := range items {
		if i == limit || size > pageBytes {
			return page, offset + i
		}
		page = append(page, convert(item))
		encoded, _ := json.Marshal(page[i]) // The protocol's types can always be encoded.
		size += len(encoded)
	}
	return page, 0
}

// refs are the values that callers can expand, by number. The debugger's mu guards them.
type refs struct {
	values   map[int]driver.Value
	refBytes int
}

// newRef numbers a value. If there is no room for the value, it drops all older refs of the stop.
func (c *call) newRef(at *stop, v driver.Value) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	at.refBytes += refCost + len(v.Name) + len(v.Text) + len(v.Type)
	if at.values == nil || at.refBytes > maxRefBytes {
		at.values, at.refBytes = map[int]driver.Value{}, len(v.Text)
	}
	c.lastRef++
	at.values[c.lastRef] = v
	return c.lastRef
}

func (c *call) describeValue(at *stop, v driver.Value, limit int) protocol.DebugVariable {
	if c.mask.hidesChildren(v) {
		v = driver.Value{Name: v.Name, Type: v.Type, Text: "********"}
	}
	text, _, end := c.mask.value(v.Name, v.Text, 0, limit)
	out := protocol.DebugVariable{Name: c.mask.clip(v.Name, maxName), Value: text, Type: protocol.Clip(v.Type, maxName)}
	if end < len(v.Text) {
		out.Value += "…"
	}
	if v.Children != nil || v.FullText != nil || end < len(v.Text) {
		out.Ref = c.newRef(at, v)
	}
	return out
}

func (c *call) pageOf(at *stop, values []driver.Value, from, count int) (out protocol.DebugVariables) {
	out.Variables, out.NextOffset = paginate(from, values, count, func(v driver.Value) protocol.DebugVariable {
		return c.describeValue(at, v, maxListedText)
	})
	return out
}

// locals returns a page of the variables in all of a frame's local scopes.
func (c *call) locals(at *stop, frame driver.Frame, from, count int) (protocol.DebugVariables, error) {
	scopes, err := frame.Scopes(c.ctx)
	var all []driver.Value
	for _, scope := range scopes[:min(len(scopes), pageItems)] {
		if missing := from + count + 1 - len(all); scope.Local && scope.Children != nil && missing > 0 && err == nil {
			var some []driver.Value
			some, err = scope.Children(c.ctx, 0, missing)
			all = append(all, some...)
		}
	}
	return c.pageOf(at, driver.Skip(all, from), from, count), err
}

func (c *call) frame(q protocol.FrameQuery) (*program, *stop, driver.Frame, error) {
	p, at, thread, err := c.stopped(q.ThreadQuery)
	if err != nil {
		return nil, nil, driver.Frame{}, err
	}
	frame, err := c.frameAt(at, thread, q.Frame)
	return p, at, frame, err
}

func (c *call) scopes(in protocol.FrameQuery) (protocol.DebugVariables, error) {
	_, at, frame, err := c.frame(in)
	if err != nil {
		return protocol.DebugVariables{}, err
	}
	scopes, err := frame.Scopes(c.ctx)
	var values []driver.Value
	for _, scope := range scopes {
		values = append(values, scope.Value)
	}
	return protocol.DebugVariables{Variables: c.pageOf(at, values, 0, pageItems).Variables}, err
}

func (c *call) variables(in protocol.VariablesQuery) (out protocol.DebugVariables, err error) {
	if in.Ref == 0 {
		_, at, frame, err := c.frame(in.FrameQuery)
		if err != nil {
			return out, err
		}
		return c.locals(at, frame, in.Offset, pageItems)
	}
	at, v := c.lookUpRef(in.Ref)
	switch {
	case at == nil:
		return out, protocol.Errorf(protocol.CodeNotFound, "the ref %d is not from a present stop: get the variables again", in.Ref)
	case v.FullText != nil:
		if v.Text, err = v.FullText(c.ctx); err != nil {
			return out, err
		}
		v.FullText, v.Children = nil, nil
		c.mu.Lock()
		if at.refBytes+len(v.Text) <= maxRefBytes {
			at.values[in.Ref], at.refBytes = v, at.refBytes+len(v.Text)
		}
		c.mu.Unlock()
	case v.Children != nil:
		parts, err := v.Children(c.ctx, in.Offset, pageItems+1)
		if len(parts) == 1 && parts[0].Name == "" {
			parts[0].Name = "*" + trimShadowMarker(v.Name) // A pointer's target is masked according to the pointer's name.
		}
		return c.pageOf(at, parts, in.Offset, pageItems), err
	}
	out.Variables = []protocol.DebugVariable{}
	out.Text, _, out.NextOffset = c.mask.value(v.Name, v.Text, in.Offset, pageBytes)
	if out.NextOffset == len(v.Text) {
		out.NextOffset = 0
	}
	return out, nil
}

func (c *call) lookUpRef(ref int) (*stop, driver.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.programs {
		if p.stop != nil {
			if v, found := p.stop.values[ref]; found {
				return p.stop, v
			}
		}
	}
	return nil, driver.Value{}
}

func (c *call) evaluate(in protocol.Evaluation) (protocol.DebugVariable, error) {
	if _, _, _, err := c.stopped(in.ThreadQuery); err != nil {
		return protocol.DebugVariable{}, err
	}
	if err := c.authorize("evaluate", "%s", in.Expression); err != nil {
		return protocol.DebugVariable{}, err
	}
	p, at, frame, err := c.frame(in.FrameQuery)
	if err == nil {
		err = c.updateIfGranted(func() error {
			p.endsWithGrant = p.endsWithGrant || c.callerGrant != nil
			return nil
		})
	}
	if err != nil {
		return protocol.DebugVariable{}, err
	}
	v, err := frame.Evaluate(c.ctx, in.Expression)
	c.update(func() { p.view.Evaluations++ })
	v.Name = strings.TrimSpace(in.Expression)
	return c.describeValue(at, v, maxResultText), err
}
