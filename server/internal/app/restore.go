package app

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/project/backup"
)

// stepAsidePath is served on the operator's socket alone.
const stepAsidePath = "/step-aside"

const sweepInterval = time.Minute

var errStepAside = errors.New("a restore needs the data folder")

// AskToStepAside has the running server, if there is one, stop its sandboxes, let go of
// the data folder, and start again once no restore is under way.
func AskToStepAside(ctx context.Context, cfg config.Config) {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, cfg.OperatorSocket())
		},
	}
	if req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://operator"+stepAsidePath, nil); err == nil {
		if reply, err := transport.RoundTrip(req); err == nil {
			_ = reply.Body.Close()
		}
	}
}

// sweepLeftovers deletes what killed backups and restores were writing, until ctx ends.
func sweepLeftovers(ctx context.Context, cfg config.Config) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		backup.Sweep(cfg)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) withStepAside(operator http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.URL.Path == stepAsidePath {
			s.fail(errStepAside)
			return
		}
		operator.ServeHTTP(w, r)
	})
}

func (s *Server) stepAside(ctx context.Context) error {
	s.opts.Log.Warn("stopping every session for a restore")
	if _, err := s.sessions.StopAll("a backup was restored", false); err != nil {
		s.opts.Log.Error("some sandboxes will be removed only after the restore", "error", err)
	}
	s.Close()
	select {
	case err := <-s.failed: // It may have been asked again meanwhile.
		s.opts.Log.Debug("dropped the failure of a server that has ended", "error", err)
	default:
	}
	if err := s.start(ctx, s.opts); ctx.Err() == nil {
		return err
	}
	return nil
}
