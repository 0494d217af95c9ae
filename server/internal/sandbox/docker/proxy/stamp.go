package proxy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// stampLabel holds what stamp gave when a container was made. Only the proxy sets it.
const stampLabel = "carrel.stamp"

// stamp is a hash of all that a container would be made of now: the spec, the image, and the very
// folders that its mounts name. A mount keeps a folder that has since been moved or deleted.
func (p *Proxy) stamp(c spec.Params, image string) (string, error) {
	body, err := p.policy.Build(c)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	err = json.NewEncoder(sum).Encode([]any{body, image, p.guest})
	for _, m := range body.HostConfig.Mounts {
		var stat unix.Stat_t
		failure := unix.Lstat(m.Source, &stat)
		fmt.Fprintln(sum, failure, stat.Dev, stat.Ino, stat.Uid, stat.Gid, stat.Mode)
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

// reportCurrent says whether a container is just what would be made, and admitted, now.
func (p *Proxy) reportCurrent(ctx context.Context, w http.ResponseWriter, c *call) error {
	image, err := p.pinImage(ctx)
	if err != nil {
		return err
	}
	stamp, err := p.stamp(c.params, image)
	return json.NewEncoder(w).Encode(err == nil && stamp == c.stamp && p.folders.checkWorkspace(c.params) == nil)
}
