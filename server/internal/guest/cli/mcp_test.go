//go:build linux

package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

// replies runs the relay with no agent socket. It must then answer each request itself, and write nothing but JSON.
func replies(t rapid.TB, input string) (ids []any) {
	var out strings.Builder
	sh := Shell{Socket: "/nonexistent/socket", In: strings.NewReader(input), Out: &out, Err: &out}
	if status := sh.Run([]string{"mcp"}); status != 0 {
		t.Fatalf("it ended with %d: %s", status, &out)
	}
	for line := range strings.Lines(out.String()) {
		var reply struct {
			ID    any
			Error struct{ Code int }
		}
		if err := json.Unmarshal([]byte(line), &reply); err != nil || reply.Error.Code == 0 {
			t.Fatalf("it wrote %q", line)
		}
		ids = append(ids, reply.ID)
	}
	return ids
}

func TestEveryRequestIsAnsweredByItsIDEvenWithNoServer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.Map(rapid.Int32(), func(n int32) float64 { return float64(n) })
		id := rapid.OneOf(rapid.String().AsAny(), number.AsAny()).Draw(t, "id")
		request, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "method": "ping"})
		ending := rapid.SampledFrom([]string{"", "\n", " \r\n\n"}).Draw(t, "ending")
		if got := replies(t, `{"method":"notifications/initialized"}`+"\n"+string(request)+ending); len(got) != 1 || got[0] != id {
			t.Errorf("got %v", got)
		}
	})
}

func FuzzRelay(f *testing.F) {
	f.Add(`{"id":1,"method":"initialize"}` + "\n" + `{"method":"notifications/cancelled","params":{"requestId":[1]}}` + "\n[]")
	f.Fuzz(func(t *testing.T, input string) {
		if got := replies(t, input); len(got) > strings.Count(input, "\n")+1 {
			t.Errorf("it wrote %d replies", len(got))
		}
	})
}

func TestTheRelayRefusesARequestWithNoVersion(t *testing.T) {
	var out strings.Builder
	Shell{Socket: "/nonexistent/socket", In: strings.NewReader(`{"id":5,"method":"ping"}`), Out: &out, Err: &out}.Run([]string{"mcp"})
	if got := out.String(); !strings.Contains(got, `"code":-32600`) || !strings.Contains(got, `"id":5`) {
		t.Errorf("got %s", got)
	}
}
