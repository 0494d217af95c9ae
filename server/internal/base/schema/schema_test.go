package schema

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/link"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

var refusals = map[string]string{
	``:                          "expected a JSON object",
	`[]`:                        "expected a JSON object",
	`{}`:                        `unknown message type ""`,
	`{"type":7}`:                `unknown message type ""`,
	`{"Type":"ping"}`:           `unknown message type ""`,
	`{"type":"auth:ok"}`:        `unknown message type "auth:ok"`,
	`{"type":"ping"`:            "not valid JSON",
	`{"type":"ping",}`:          "not valid JSON",
	`{"type":"ping"}{}`:         "data follows",
	`{"type":"ping","x":1}`:     `unknown key "x"`,
	`{"type":"ping","ID":1}`:    `unknown key "ID"`,
	`{"type":"ping","id":"1"}`:  `"id" cannot be this string`,
	`{"type":"ping","id":1.5}`:  `"id" cannot be this number`,
	`{"type":"ping","id":-1}`:   `"id" must be at least 0`,
	"{\"type\":\"\xff\"}":       "not UTF-8",
	`{"type":"ack","bytes":10}`: `"channel" must be at least 1`,

	`{"type":"ping","id":1,"\u0069d":2}`:                                       `"id" appears twice`,
	`{"type":"ping","id":[[[[[[[[1]]]]]]]]}`:                                   "nested more than 8",
	`{"type":"terminal:open","cols":1001,"rows":5}`:                            `"cols" must be at most 1000`,
	`{"type":"terminal:open","cols":80,"rows":5,"name":"\u001b[2J"}`:           `"name" must not contain control`,
	`{"type":"terminal:open","cols":80,"rows":5,"name":"a\u202eb"}`:            `"name" must not contain control`,
	`{"type":"terminal:close","terminal":"../x"}`:                              `"terminal" must be 1 to 32`,
	`{"type":"terminal:attach","channel":1,"terminal":"a","offset":-1}`:        `"offset" must be at least 0`,
	`{"type":"terminal:attach","channel":1,"terminal":"a","foreground":"red"}`: `"foreground" must be exactly 7 characters`,
	`{"type":"exec:start","channel":1,"argv":[]}`:                              `"argv" must be at least 1 items`,
	`{"type":"exec:start","channel":1,"argv":["a\u0000"]}`:                     `"argv[0]" must not contain a NUL`,
	`{"type":"exec:start","channel":1,"argv":["a"],"env":["A"]}`:               `"env[0]" must contain =`,
	`{"type":"exec:signal","channel":1,"signal":"STOP"}`:                       `"signal" must be one of: HUP`,
}

func TestRefusalsNameTheCause(t *testing.T) {
	for data, want := range refusals {
		_, err := Message([]byte(data))
		refusal, ok := errors.AsType[*protocol.Error](err)
		if !ok || refusal.Code != protocol.CodeInvalid || !strings.Contains(refusal.Message, want) {
			t.Errorf("%s: got %v, want %s", data, err, want)
		}
	}
}

func TestARefusedMessageKeepsItsID(t *testing.T) {
	m, err := Message([]byte(`{"type":"terminal:open","cols":"wide","id":9}`))
	if open, ok := m.(*protocol.OpenTerminal); err == nil || !ok || open.ID != 9 {
		t.Errorf("got %#v, %v", m, err)
	}
}

func TestBody(t *testing.T) {
	if err := Body(nil, &protocol.StartSession{}); err != nil {
		t.Errorf("an empty body: %v", err)
	}
	for _, data := range []string{``, `{}`, `{"name":"a","type":"x"}`} {
		if err := Body([]byte(data), &protocol.NewProject{}); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
}

func TestAGuestMayAddKeysButNotBreakBounds(t *testing.T) {
	if _, err := Guest(link.FromGuest, []byte(`{"type":"status","later":1}`)); err != nil {
		t.Error(err)
	}
	for _, data := range []string{
		`{"type":"status","terminals":[{"id":"a","name":"\u001b]52;c;?\u0007"}]}`,
		`{"type":"channel:closed","reason":"error","error":{"code":"x","message":"\u001b[2J"}}`,
		`{"type":"terminal:resized","cols":100000,"rows":1}`,
		`{"type":"auth:ok"}`,
	} {
		if _, err := Guest(link.FromGuest, []byte(data)); err == nil {
			t.Errorf("%s was accepted", data)
		}
	}
}

func TestValidMessagesPassUnchanged(t *testing.T) {
	word := rapid.String().Filter(func(s string) bool { return !strings.ContainsRune(s, 0) })
	rapid.Check(t, func(t *rapid.T) {
		want := &protocol.Exec{
			Channel: rapid.IntRange(1, 65535).Draw(t, "channel"), Argv: rapid.SliceOfN(word, 1, 8).Draw(t, "argv"),
			Dir: word.Draw(t, "dir"), TimeoutMS: rapid.Int64Range(0, 1e8).Draw(t, "timeout"),
		}
		data, _ := protocol.Encode(want)
		if got, err := Message(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: got %#v, %v", data, got, err)
		}
		if cut := data[:rapid.IntRange(0, len(data)-1).Draw(t, "cut")]; errOf(Message(cut)) == nil {
			t.Fatalf("%s was accepted", cut)
		}
	})
}

func errOf(_ protocol.Message, err error) error { return err }

func FuzzMessage(f *testing.F) {
	for data := range refusals {
		f.Add([]byte(data))
	}
	f.Add([]byte(`{"type":"exec:start","channel":1,"argv":["ls"]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Message(data)
		if err != nil {
			if refusal, ok := errors.AsType[*protocol.Error](err); !ok || Check(refusal) != nil {
				t.Fatalf("the error is not fit to show: %q", err)
			}
			return
		}
		again, _ := protocol.Encode(m)
		if !json.Valid(data) || errOf(Message(again)) != nil {
			t.Fatalf("%q was accepted as %s", data, again)
		}
	})
}
