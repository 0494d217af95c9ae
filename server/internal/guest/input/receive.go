package input

import (
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Receive reads a channel's stream to its end. It queues the data, and passes each
// control message that this guest can decode to handle.
func (s *Source) Receive(stream *link.Stream, handle func(protocol.Message)) {
	accepting := true
	for {
		frame, err := stream.Next()
		switch {
		case err != nil:
			return
		case frame.Control != nil:
			if m, err := protocol.Decode(link.ToGuest, frame.Control); err == nil {
				handle(m)
			}
		case accepting && frame.Stream == protocol.StreamData:
			accepting = s.Put(stream.Context(), frame.Data)
		}
	}
}
