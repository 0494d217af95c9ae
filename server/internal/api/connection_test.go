package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/agent/mcp"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// unknownMessage stands for a message that was added to the protocol and given no handler.
type unknownMessage struct{ Channel int }

func (unknownMessage) Type() string { return "unknown" }

func TestEveryClientMessageHasAHandler(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	// The socket has already ended, so the handlers send nothing and their goroutines return at once.
	ended := &webSocket{}
	ended.ctx, ended.cancel = context.WithCancel(t.Context())
	ended.closeOnce.Do(ended.cancel)
	s := f.server.Sessions.Find(alice.session.ID)
	c := &connection{
		webSocket: ended, server: f.server, session: s, channels: map[int]*channel{},
		call: &call{r: httptest.NewRequestWithContext(ended.ctx, http.MethodGet, "/ws", nil), session: s},
		pane: &mcp.Pane{Session: s.ID, Send: ended.send},
	}
	defer c.tasks.Wait()
	for _, m := range protocol.FromClient {
		if err := c.handle(protocol.New(protocol.FromClient, m.Type())); errors.Is(err, errNoHandler) {
			t.Errorf("%q needs a row in the link's table of forwarded requests, or a case in connection.handle", m.Type())
		}
	}
	if err := c.handle(&unknownMessage{}); !errors.Is(err, errNoHandler) {
		t.Errorf("a message with no handler gave %v", err)
	}
}

// The connection finds these fields by name, so the compiler cannot check them.
func TestEveryForwardedRequestNamesItsChannelOrItsReply(t *testing.T) {
	for _, m := range protocol.FromClient {
		row, forwarded := link.FindForwarded(m)
		if !forwarded {
			continue
		}
		request := protocol.New(protocol.FromClient, m.Type())
		name, read := "ID", requestID
		if row.OpensChannel {
			name, read = "Channel", channelOf
		}
		field := reflect.ValueOf(request).Elem().FieldByName(name)
		if !field.CanInt() {
			t.Errorf("%q needs an integer field %s", m.Type(), name)
			continue
		}
		field.SetInt(7)
		if got := read(request); got != 7 {
			t.Errorf("the %s of %q was read as %d", name, m.Type(), got)
		}
	}
}

func TestAGuestCanSendAClientOnlyMessagesOfThePublicProtocol(t *testing.T) {
	for _, m := range link.FromGuest {
		isRelayed := channelField(protocol.New(link.FromGuest, m.Type())).IsValid()
		isPublic := slices.ContainsFunc(protocol.FromServer, func(public protocol.Message) bool {
			return reflect.TypeOf(public) == reflect.TypeOf(m)
		})
		if isRelayed && !isPublic {
			t.Errorf("%T has a field Channel, so relay would pass it to a client", m)
		}
	}
}
