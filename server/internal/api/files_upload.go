package api

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxDrained is how much of a refused upload is read and discarded. A browser that is cut off while sending
// reports a network error instead of the refusal.
const maxDrained = 4 * protocol.MaxEditable

// versionTag also matches a weak ETag, because a reverse proxy weakens the tags of replies that it compresses.
var versionTag = regexp.MustCompile(`^(?:W/)?"([0-9a-f]{1,64})"$`)

func expectedVersion(header http.Header) (string, error) {
	match := strings.Join(header.Values("If-Match"), ",")
	noneMatch := strings.Join(header.Values("If-None-Match"), ",")
	switch tag := versionTag.FindStringSubmatch(match); {
	case match == "" && noneMatch == "*":
		return protocol.ExpectAbsent, nil
	case match == "*" && noneMatch == "":
		return protocol.ExpectAnything, nil
	case tag != nil && noneMatch == "":
		return tag[1], nil
	}
	return "", protocol.Errorf(protocol.CodeInvalid,
		`a write needs one of If-Match: "VERSION" to replace that content, If-None-Match: * to create, or If-Match: * to do either`)
}

func (s *Server) writeFile(c *call, path string) (any, error) {
	expect, err := expectedVersion(c.r.Header)
	if err != nil {
		return nil, err
	}
	if c.r.ContentLength > protocol.MaxUpload {
		return nil, errUploadTooLarge
	}
	t, err := s.startTransfer(c, link.WriteFile{Path: path, Expect: expect})
	if err != nil {
		return nil, err
	}
	defer t.end()
	_, err = guestclient.Await[*link.Done](t.Exchange)
	if err != nil && c.r.Header.Get("Expect") != "" {
		return nil, err // The client has yet to send anything.
	}
	if err == nil {
		err = t.upload()
	}
	var info protocol.FileInfo
	if err == nil {
		info, err = guestclient.Result[protocol.FileInfo](t.Exchange)
	}
	if err != nil {
		_ = t.Close()
		if t.extendDeadline(t.client.SetReadDeadline) == nil {
			_, _ = io.CopyN(io.Discard, c.r.Body, maxDrained)
		}
		return nil, err
	}
	return info, nil
}

var errUploadTooLarge = protocol.Errorf(protocol.CodeTooLarge, "the upload is over the limit of %d GiB", protocol.MaxUpload>>30)

// upload copies the request's body to the guest. If the guest ends the stream, upload stops with no error, and the
// guest's reply gives the reason.
func (t *transfer) upload() error {
	buf := make([]byte, protocol.MaxPayload)
	for total, ended := int64(0), false; t.Context().Err() == nil; {
		if err := t.extendDeadline(t.client.SetReadDeadline); err != nil {
			return err
		}
		t.call.session.Touch()
		if ended {
			// If the deadline expired from here on, it would cancel the request's context.
			_ = t.client.SetReadDeadline(time.Time{})
			return t.Send(link.Done{})
		}
		n, err := t.call.r.Body.Read(buf)
		ended = errors.Is(err, io.EOF)
		if err != nil && !ended {
			return protocol.Errorf(protocol.CodeInvalid, "the body did not arrive whole, so nothing was written")
		}
		total += int64(n)
		if total > protocol.MaxUpload {
			return errUploadTooLarge
		}
		if _, err := t.Write(buf[:n]); err != nil {
			return err
		}
	}
	return nil
}
