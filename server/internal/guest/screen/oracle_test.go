package screen

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

// fataler is what *testing.T and *rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// step is output, or a resize if Cols is set.
type step struct {
	Data []byte `json:"data,omitempty"`
	Cols int    `json:"cols,omitempty"`
	Rows int    `json:"rows,omitempty"`
}

func text(s string) step { return step{Data: []byte(s)} }

func (s step) equal(other step) bool {
	return s.Cols == other.Cols && s.Rows == other.Rows && bytes.Equal(s.Data, other.Data)
}

func (s step) GoString() string {
	if s.Cols != 0 {
		return fmt.Sprintf("{Cols: %d, Rows: %d}", s.Cols, s.Rows)
	}
	return fmt.Sprintf("text(%+q)", s.Data)
}

type script struct {
	Cols  int    `json:"cols"`
	Rows  int    `json:"rows"`
	Steps []step `json:"steps"`
}

// outcome is the result of running a script in xterm.js.
type outcome struct {
	State     []string
	Replies   string
	Bells     int
	Clipboard []string
	Widths    []byte
	Error     string
}

// oracle is a Node.js process that runs scripts in @xterm/headless.
type oracle struct {
	requests *json.Encoder
	answers  *json.Decoder
	stop     func()
}

// sharedOracle serves all tests, one at a time, since each new process would have to compile xterm.js again.
// Every script gets a new terminal.
var sharedOracle *oracle

func TestMain(m *testing.M) {
	m.Run()
	if sharedOracle != nil {
		sharedOracle.stop()
	}
}

// getOracle returns the shared oracle, and starts it on first use.
func getOracle(t *testing.T) *oracle {
	t.Helper()
	if sharedOracle != nil {
		return sharedOracle
	}
	cmd := exec.Command("node", "testdata/oracle.mjs")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("these tests need Node.js: %v", err)
	}
	sharedOracle = &oracle{requests: json.NewEncoder(stdin), answers: json.NewDecoder(stdout), stop: func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	}}
	return sharedOracle
}

func (o *oracle) run(t fataler, sc script) outcome {
	t.Helper()
	var result outcome
	err := o.requests.Encode(sc)
	if err == nil {
		err = o.answers.Decode(&result)
	}
	if err != nil {
		t.Fatalf(`xterm.js is not running (was "npm ci" run in web/?): %v`, err)
	}
	if result.Error != "" {
		t.Fatalf("xterm.js threw: %s", result.Error)
	}
	return result
}

// apply gives s a step, and returns the step that viewers get and the reply.
func apply(s *Screen, st step) (step, []byte) {
	if st.Cols != 0 {
		s.Resize(st.Cols, st.Rows)
		return st, nil
	}
	out, reply := s.Feed(st.Data, nil, nil)
	return step{Data: out}, reply
}

func sameState(t fataler, what string, got, want outcome) {
	t.Helper()
	if slices.Equal(got.State, want.State) {
		return
	}
	var diff []string
	g, w := append(got.State, "(end)"), append(want.State, "(end)")
	for i := range min(len(g), len(w)) {
		if g[i] != w[i] && len(diff) < 5 {
			diff = append(diff, fmt.Sprintf(" got %s\nwant %s", g[i], w[i]))
		}
	}
	t.Fatalf("%s:\n%s", what, strings.Join(diff, "\n"))
}

var (
	colorReply = regexp.MustCompile(`\x1b\][0-9;]+rgb:[0-9a-f/]+\x1b\\`)
	// ownReplies are to queries that xterm.js ignores with its default options.
	ownReplies = regexp.MustCompile(`\x1bP>\|[^\x1b]+\x1b\\|\x1b\[8;\d+;\d+t`)
)

// compare checks a Screen against xterm.js over a script. The filtered output must have
// the effect of the raw output and cause no reply, and the Screen's replies must be
// those that xterm.js gives to the raw output. Snapshots are compared at the end, and before
// each step in cuts.
func (o *oracle) compare(t fataler, sc script, cuts ...int) {
	t.Helper()
	filtered, replies, snapshots := play(t, sc, append(cuts, len(sc.Steps))...)
	raw := o.run(t, sc)
	live := raw
	if !slices.EqualFunc(sc.Steps, filtered.Steps, step.equal) {
		live = o.run(t, filtered)
	}
	sameState(t, "filtered output differs from raw", live, raw)
	if live.Replies != "" {
		t.Fatalf("filtered output caused the reply %q", live.Replies)
	}
	replies = colorReply.ReplaceAll(ownReplies.ReplaceAll(replies, nil), []byte("<color>"))
	if string(replies) != raw.Replies {
		t.Fatalf("replied %q, but xterm.js replies %q", replies, raw.Replies)
	}
	for _, snap := range snapshots {
		o.compareSnapshot(t, snap, filtered, live)
	}
}

// compareSnapshot checks that a snapshot stands for the steps of filtered before its cut.
// final is the outcome of all the steps.
func (o *oracle) compareSnapshot(t fataler, snap snapshot, filtered script, final outcome) {
	t.Helper()
	restored, cut := snap.replay, snap.cut
	what := fmt.Sprintf("snapshot before step %d, %+q", cut, clip(restored.Steps[0].Data))
	got, want := o.run(t, restored), final
	if cut < len(filtered.Steps) {
		want = o.run(t, script{filtered.Cols, filtered.Rows, filtered.Steps[:cut]})
	}
	if !snap.exact {
		sameState(t, what, textOf(got), textOf(want))
		return
	}
	sameState(t, what, got, want)
	if rest := filtered.Steps[cut:]; len(rest) > 0 {
		restored.Steps = append(restored.Steps, rest...)
		sameState(t, "continuing from the "+what, o.run(t, restored), final)
	}
}

var (
	rowPattern  = regexp.MustCompile(`^(normal|alt) \d`)
	lookPattern = regexp.MustCompile(`\{fg[^}]*\}|\{bg[^}]*\}`)
)

// textOf keeps the characters of each row and whether it is wrapped.
func textOf(full outcome) (bare outcome) {
	for _, entry := range full.State {
		if rowPattern.MatchString(entry) {
			bare.State = append(bare.State, strings.ReplaceAll(lookPattern.ReplaceAllString(entry, ""), "_", " "))
		}
	}
	return bare
}

func clip(b []byte) []byte { return b[max(len(b)-400, 0):] }

// snapshot is a Screen's snapshot from before step cut of a script.
type snapshot struct {
	cut    int
	replay script
	exact  bool // See restoresExactly.
}

// play runs a script on a new Screen. It returns the script that viewers get, the replies,
// and a snapshot from before each step in cuts.
func play(t fataler, sc script, cuts ...int) (filtered script, replies []byte, snapshots []snapshot) {
	t.Helper()
	s := New(sc.Cols, sc.Rows)
	filtered = script{Cols: sc.Cols, Rows: sc.Rows}
	for i := 0; i <= len(sc.Steps); i++ {
		if slices.Contains(cuts, i) {
			snapshots = append(snapshots, snapshot{cut: i, replay: replayScript(t, s), exact: restoresExactly(s)})
		}
		if i < len(sc.Steps) {
			out, reply := apply(s, sc.Steps[i])
			filtered.Steps, replies = append(filtered.Steps, out), append(replies, reply...)
		}
	}
	return filtered, replies, snapshots
}

// replayScript returns the script that replays a snapshot of s, having checked that the
// snapshot only draws.
func replayScript(t fataler, s *Screen) script {
	t.Helper()
	snapshot := s.Snapshot()
	if out, reply := New(s.Size()).Feed(snapshot, nil, nil); !bytes.Equal(out, snapshot) || len(reply) > 0 {
		t.Fatalf("the filter objects to the snapshot %+q", clip(snapshot))
	}
	if bytes.ContainsRune(snapshot, bel) || bytes.Contains(snapshot, []byte("\x1b]52")) {
		t.Fatalf("the snapshot rings or writes the clipboard: %+q", clip(snapshot))
	}
	return script{s.cols, s.rows, []step{{Data: snapshot}}}
}

// restoresExactly reports false in the states of xterm.js that a snapshot can only
// approximate. The next save, move or SGR corrects each of them.
func restoresExactly(s *Screen) bool {
	g := s.grid
	for _, b := range []*grid{&s.normal, &s.alt} {
		// A cursor saved beyond the screen, as before ED 3, is saved on its edge.
		if b.saved.line >= b.history.count+s.rows || b.saved.x >= s.cols {
			return false
		}
		// A cursor saved inside a link is saved outside it.
		if b.saved.pen.extended != b.saved.pen.underlined {
			return false
		}
	}
	// DECRC has restored the pen's flags without its underline or link.
	if styled := s.pen.underline>>styleShift != 0; s.pen.underlined != styled || s.pen.extended != (styled || s.pen.link != 0) {
		return false
	}
	// DECRC has made a set active that is no longer the saved one, or a wrap is pending in it.
	if sets := s.charsets; sets.active != sets.slots[sets.level] && (sets.active != g.saved.charset || g.x >= s.cols) {
		return false
	}
	// A wrap is pending after a blank cell, which is restored as a space.
	if l := g.lines[g.y]; g.x >= s.cols && len(l.cells) > 0 && l.at(s.cols-1).r == 0 {
		return false
	}
	// A resize has moved the character that a mark or REP would refer to.
	if s.lastWidth > 0 && s.lastCell() != nil && s.reprintable() == nil {
		return false
	}
	// Switching buffers has left the cursor outside the region in origin mode.
	return !s.modes.soft.origin || g.inRegion()
}
