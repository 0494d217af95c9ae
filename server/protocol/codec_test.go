package protocol_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestEveryMessageSurvivesTheWire(t *testing.T) {
	for _, known := range [][]protocol.Message{protocol.FromClient, protocol.FromServer} {
		for _, m := range known {
			data, err := protocol.Encode(m)
			if err != nil {
				t.Fatal(err)
			}
			got, err := protocol.Decode(known, data)
			if err != nil || !reflect.DeepEqual(reflect.ValueOf(got).Elem().Interface(), m) {
				t.Errorf("%s came back as %#v, %v", data, got, err)
			}
		}
	}
}

func TestDecodeToleratesALaterServer(t *testing.T) {
	got, err := protocol.Decode(protocol.FromServer, []byte(`{"type":"pong","id":7,"later":true}`))
	if pong, ok := got.(*protocol.Pong); err != nil || !ok || pong.ID != 7 {
		t.Errorf("got %#v, %v", got, err)
	}
	if _, err := protocol.Decode(protocol.FromServer, []byte(`{"type":"later"}`)); !errors.Is(err, protocol.ErrUnknownType) {
		t.Errorf("got %v", err)
	}
}

func TestFrameLayout(t *testing.T) {
	got := protocol.Frame{Stream: protocol.StreamStderr, Channel: 0x0102, Payload: []byte("hi")}.Append(nil)
	if string(got) != "\x01\x01\x02hi" {
		t.Errorf("got %q", got)
	}
	tooLong := "\x00\x00\x01" + string(make([]byte, protocol.MaxPayload+1))
	for _, bad := range []string{"", "\x00\x01", "\x02\x00\x01", "\x00\x00\x00x", tooLong} {
		if _, err := protocol.ParseFrame([]byte(bad)); err == nil {
			t.Errorf("%.8q was accepted", bad)
		}
	}
}

func TestFramesSurviveTheWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := protocol.Frame{
			Stream:  protocol.Stream(rapid.ByteMax(1).Draw(t, "stream")),
			Channel: rapid.IntRange(1, 65535).Draw(t, "channel"),
			Payload: rapid.SliceOfN(rapid.Byte(), 1, 100).Draw(t, "payload"),
		}
		if got, err := protocol.ParseFrame(want.Append(nil)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func FuzzParseFrame(f *testing.F) {
	f.Add([]byte("\x00\x00\x01ls\r"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if frame, err := protocol.ParseFrame(data); err == nil && !bytes.Equal(frame.Append(nil), data) {
			t.Fatalf("%q was read as %v", data, frame)
		}
	})
}
