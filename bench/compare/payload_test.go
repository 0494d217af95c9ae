package main

import (
	"bytes"
	"net/http/httptest"
	"slices"
	"testing"
)

func TestOnlyAWholePayloadPasses(t *testing.T) {
	reply := httptest.NewRecorder()
	servePayload(reply, httptest.NewRequest("GET", "/600000", nil))
	whole := reply.Body.Bytes()
	for name, body := range map[string][]byte{
		"whole":     whole,
		"cut short": whole[:599_999],
		"reordered": slices.Concat(whole[:300_000], whole[400_000:], whole[300_000:400_000]),
	} {
		if _, err := readPayload(bytes.NewReader(body), 600_000, make([]byte, 4096)); (err == nil) != (name == "whole") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
