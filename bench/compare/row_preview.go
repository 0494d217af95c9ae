package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

func previewRequests(t *measurement) []report.Result {
	c := testserver.Up(t)
	ours := previewedApp(t, c)
	app := freeAddress(t)
	startContainer(t, c, []string{"--network=host"}, "./app", "--serve", app)
	theirs := behindTraefik(t, app)
	awaitIdle(t, time.Second)
	samples := interleave(7, func() float64 { return requestRate(t, ours) }, func() float64 { return requestRate(t, theirs) })
	return []report.Result{
		report.Compared("Preview, 4 KiB replies, 16 connections", "req/s", report.NewSeries("Carrel", samples[0]...),
			report.NewSeries("Traefik", samples[1]...), report.Target{AtLeast: 1}),
	}
}

const traefikRoutes = `http:
  routers: {app: {rule: "PathPrefix(\"/\")", service: app}}
  services: {app: {loadBalancer: {servers: [{url: "http://%s"}]}}}
`

func behindTraefik(t *measurement, app string) *appClient {
	address, dir := freeAddress(t), t.TempDir()
	routes := filepath.Join(dir, "routes.yml")
	testserver.Check(t, os.WriteFile(routes, fmt.Appendf(nil, traefikRoutes, app), 0o644))
	cmd := isolatedCommand(t, peerPath("bin/traefik"), "--entryPoints.web.address="+address, "--providers.file.filename="+routes,
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false")
	cmd.Dir = dir
	testserver.Start(t, cmd)
	return newAppClient(t, "http://"+address, address).await(t)
}

// requestRate keeps every connection busy for a while, and counts the replies a second.
func requestRate(t *measurement, s *appClient) float64 {
	var replies atomic.Int64
	began, ended := time.Now(), make(chan error, connections)
	for range connections {
		go func() {
			buffer := make([]byte, readSize)
			var err error
			for err == nil && time.Since(began) < quickOrFull(500*time.Millisecond, 1500*time.Millisecond) {
				_, err = s.fetch(t.ctx, 4<<10, buffer)
				replies.Add(1)
			}
			ended <- err
		}()
	}
	for range connections {
		testserver.Check(t, <-ended)
	}
	return float64(replies.Load()) / time.Since(began).Seconds()
}
