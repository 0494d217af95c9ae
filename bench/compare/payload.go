package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
)

// block is what every payload repeats. Its length is a prime, so a buffer that is lost or sent twice shows.
var block = func() []byte {
	noise := make([]byte, 262_139)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return noise
}()

// servePayload answers /N with N bytes.
func servePayload(w http.ResponseWriter, r *http.Request) {
	left, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(left))
	for n := 0; left > 0 && err == nil; left -= n {
		n, err = w.Write(block[:min(left, len(block))])
	}
}

// readPayload checks each byte of a payload, and returns how many were right.
func readPayload(body io.Reader, size int, buffer []byte) (received int, err error) {
	for err == nil {
		want := block[received%len(block):]
		var n int
		n, err = body.Read(buffer[:min(len(buffer), len(want))])
		if !bytes.HasPrefix(want, buffer[:n]) {
			return received, fmt.Errorf("the payload is wrong after %d bytes", received)
		}
		received += n
	}
	if err != io.EOF || received != size {
		return received, fmt.Errorf("got %d bytes of %d: %w", received, size, err)
	}
	return received, nil
}
