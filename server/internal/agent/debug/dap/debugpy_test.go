package dap

import (
	"context"
	"net"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// childEvents passes on each child that a debugger reports.
type childEvents struct {
	driver.Events
	children chan driver.Connector
}

func (e childEvents) Child(_ int, _ string, connect driver.Connector) { e.children <- connect }

func (childEvents) Lost(error) {}

// An adapter runs in the sandbox, so it may send any event at any time.
func TestAChildThatEndsBeforeItsAdapterHasStartedDoesNotCrashTheServer(t *testing.T) {
	serverEnd, guestEnd := net.Pipe()
	guests := make(chan *link.Link, 1)
	go func() {
		guest, _ := link.NewIdentity().Connect(guestEnd, link.Hello{Capabilities: []string{link.CapExec, link.Capability(link.Dial{})}})
		guests <- guest
	}()
	l, err := link.Accept(serverEnd, nil, func([]byte) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	guest, events := <-guests, childEvents{children: make(chan driver.Connector, 1)}
	accept := func() *link.Stream {
		stream, err := guest.Accept()
		if err != nil {
			t.Fatal(err)
		}
		return stream
	}
	host, errs := driver.Host{Sandbox: driver.Sandbox{Link: l}, Events: events}, make(chan error, 1)

	// The guest never confirms that the adapter is detached, so the start does not get past startAdapter.
	go func() {
		_, err := listenForPython(t.Context(), host, pythonSetup{}, false, func(context.Context, []string) error { return nil })
		errs <- err
	}()
	adapter := accept()
	event := framed(`{"type":"event","event":"debugpyAttach","body":{"subProcessId":2,"connect":{"port":5678}}}`)
	if err := adapter.SendData(protocol.StreamData, []byte(event)); err != nil {
		t.Fatal(err)
	}
	connect := <-events.children
	go func() {
		_, err := connect(t.Context(), host)
		errs <- err
	}()
	child := accept()
	child.Reply(nil, nil)
	for _, stream := range []*link.Stream{child, adapter} {
		_ = stream.Close()
		if <-errs == nil {
			t.Error("a session began on a stream that was closed")
		}
	}
}
