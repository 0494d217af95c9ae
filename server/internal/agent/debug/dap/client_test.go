package dap

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func framed(body string) string { return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body) }

func TestFramesAreReadHoweverTheyArrive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bodies := rapid.SliceOf(rapid.String()).Draw(t, "bodies")
		var stream strings.Builder
		for _, body := range bodies {
			head := rapid.SampledFrom([]string{
				"Content-Length: %d\r\n\r\n", "content-length:%d\n\n", "Content-Type: a\r\nContent-Length: %d\r\n\r\n",
			}).Draw(t, "head")
			fmt.Fprintf(&stream, head+"%s", len(body), body)
		}
		var got []string
		in := bufio.NewReader(iotest.OneByteReader(strings.NewReader(stream.String())))
		for data, _, err := readFrame(in); err == nil; data, _, err = readFrame(in) {
			got = append(got, string(data))
		}
		if !slices.Equal(got, bodies) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestAnOversizedAnswerFailsOnlyItsOwnCall(t *testing.T) {
	c := newClient(t.Context(), io.Discard)
	long, many, plain := c.send("a", nil), c.send("b", nil), c.send("c", nil)
	const answer = `{"type":"response","request_seq":%d,"success":true,"body":%s}`
	stream := framed(fmt.Sprintf(answer, long.ID, `"`+strings.Repeat("x", driver.MaxMessage)+`"`)) +
		framed(fmt.Sprintf(answer, many.ID, "["+strings.Repeat("{},", 200_000)+"{}]")) + framed(fmt.Sprintf(answer, plain.ID, "42"))
	if err := c.read(strings.NewReader(stream), nil); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	var got int
	if !errors.Is(long.Await(t.Context(), nil), driver.ErrTooLarge) || !errors.Is(many.Await(t.Context(), nil), driver.ErrTooLarge) ||
		plain.Await(t.Context(), &got) != nil || got != 42 {
		t.Error("the answers were not told apart")
	}
}

func TestACallersTextIsNeverReadAsJSON(t *testing.T) {
	got := mergeArguments(
		arguments{"program": "${program}", "cwd": "${dir}"},
		`{"cwd": null, "more": ["${program}", "x${program}"]}`,
		arguments{"program": `", "a": "${dir}`, "dir": "d"},
	)
	if want := `map[more:[", "a": "${dir} x${program}] program:", "a": "${dir}]`; fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(framed(`{"type":"event","event":"stopped","body":{}}`) + framed(`{"type":"request","command":"runInTerminal"}`)))
	f.Add([]byte("Content-Length: 99999999999\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		delivered := 0
		err := newClient(t.Context(), io.Discard).read(bytes.NewReader(stream), func(_ string, body []byte) { delivered += len(body) })
		if err == nil || delivered > len(stream) {
			t.Error("read delivered more than the stream held, or returned no error")
		}
	})
}
