package link

import (
	"encoding/json"
	"errors"

	"github.com/carrel-dev/carrel/server/protocol"
)

// MaxResult bounds the JSON of a result.
const MaxResult = 32 << 20

// Reply ends a request with its result: the JSON as data and then Done, Done
// alone for a nil result, or the error.
func (s *Stream) Reply(result any, err error) {
	if err == nil && result != nil {
		var data []byte
		if data, err = json.Marshal(result); err == nil {
			err = s.SendData(protocol.StreamData, data)
		}
	}
	if err == nil {
		_ = s.Send(Done{})
		return
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		refusal = protocol.Errorf(protocol.CodeUnavailable, "%v", err)
	}
	_ = s.Send(refusal.Fit())
}
