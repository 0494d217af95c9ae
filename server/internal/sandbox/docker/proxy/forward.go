package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/docker/docker/api/types/versions"
)

// forward sends the call and streams the reply back as it comes.
func (p *Proxy) forward(ctx context.Context, w http.ResponseWriter, c *call) error {
	p.logAllowed(ctx, c)
	answer, err := p.engine.send(ctx, c.request())
	if err != nil {
		return err
	}
	defer answer.close()
	for _, name := range []string{"Content-Type", "Api-Version", "Ostype"} {
		if value := answer.Header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	// Clients negotiate by this header, so it must not offer a version that the proxy refuses.
	if newest := fmt.Sprintf("1.%d", maxVersion); versions.GreaterThan(w.Header().Get("Api-Version"), newest) {
		w.Header().Set("Api-Version", newest)
	}
	w.WriteHeader(answer.StatusCode)
	out := flusher{w}
	_, _ = out.Write(nil) // the headers tell the client that its wait is registered
	if _, err := io.Copy(out, answer.Body); err != nil {
		panic(http.ErrAbortHandler) // a truncated reply must not look complete
	}
	return nil
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// attach starts an exec and connects the client to its stdio. It forwards none of the client's bytes until the
// engine has stopped reading the connection as HTTP.
func (p *Proxy) attach(ctx context.Context, w http.ResponseWriter, c *call) error {
	p.logAllowed(ctx, c)
	req := c.request()
	req.upgrade = true
	answer, err := p.engine.send(ctx, req)
	if err != nil {
		return err
	}
	defer answer.close()
	if answer.StatusCode != http.StatusSwitchingProtocols {
		return answer.failure()
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	early, _ := buffered.Peek(buffered.Reader.Buffered())

	inputDone := make(chan struct{})
	go func() {
		defer close(inputDone)
		if _, err := answer.conn.Write(early); err == nil {
			_, _ = io.Copy(answer.conn, client)
		}
		// The exec sees the end of its input, and has a while to finish.
		if half, ok := answer.conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = answer.conn.SetReadDeadline(time.Now().Add(readTimeout))
	}()
	if _, err := io.WriteString(client, upgraded); err == nil {
		_, _ = io.Copy(client, answer.stream)
	}
	_ = client.Close()
	answer.close()
	<-inputDone
	return nil
}

const upgraded = "HTTP/1.1 101 UPGRADED\r\nContent-Type: application/vnd.docker.multiplexed-stream\r\n" +
	"Connection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
