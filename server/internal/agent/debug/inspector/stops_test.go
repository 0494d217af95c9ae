package inspector

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func pausedAt(depth int, function string) string {
	frame := fmt.Sprintf(`{"functionName":%s,"location":{"scriptId":"7","lineNumber":3}},`, quote(function))
	frames := strings.TrimSuffix(strings.Repeat(frame, depth), ",")
	return `{"method":"Debugger.paused","params":{"callFrames":[` + frames + `],"reason":"other","hitBreakpoints":["1:2"]}}`
}

func TestAPauseIsReadAtAnyDepthAndIfCutShort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		depth := rapid.SampledFrom([]int{0, 1, 7, maxFrames + 1}).Draw(t, "depth")
		function := rapid.OneOf(rapid.String(), rapid.Just("reason")).Draw(t, "function")
		message := pausedAt(depth, function)
		p := readPause([]byte(message))
		if p.depth != depth || len(p.frames) != min(depth, maxFrames) || p.reason != "other" || len(p.hit) != 1 ||
			depth > 0 && p.frames[0].FunctionName != function {
			t.Fatalf("got %+v", p)
		}
		if cut := readPause([]byte(message[:rapid.IntRange(0, len(message)).Draw(t, "cut")])); cut.depth > depth {
			t.Fatalf("got %+v", cut)
		}
	})
}

func TestANameInAMapBecomesAPath(t *testing.T) {
	for name, want := range map[string]string{
		"../src/a%20b.ts": "/workspace/src/a b.ts", "file:///lib/a.ts": "/lib/a.ts",
		"webpack://app/./src/a.ts": "/workspace/src/a.ts", "turbopack:///[project]/src/a.ts": "/workspace/src/a.ts",
	} {
		if got := resolve("/workspace/dist", name); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func FuzzReadPause(f *testing.F) {
	f.Add([]byte(pausedAt(2, "main")))
	f.Add([]byte(`{"callFrames":{"callFrames":[[`))
	f.Fuzz(func(t *testing.T, message []byte) {
		if p := readPause(message); len(p.frames) > min(p.depth+1, maxFrames) {
			t.Errorf("got %+v", p)
		}
	})
}

func TestAReturnIsPlacedInItsStatement(t *testing.T) {
	for kind, want := range map[string]int32{"": 9, "undefined": 9, "number": 8} {
		if got := (callFrame{Location: location{ColumnNumber: 9}, ReturnValue: remoteObject{Type: kind}}).at(); got.ColumnNumber != want {
			t.Errorf("returning %q: got %+v", kind, got)
		}
	}
}
