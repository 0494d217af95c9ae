package api

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxArchive bounds a zip, whose size is not known beforehand.
const maxArchive = 64 << 30

func (s *Server) readFile(c *call, file string) (any, error) {
	t, err := s.startTransfer(c, link.ReadFile{Path: file})
	if err != nil {
		return nil, err
	}
	defer t.end()
	head, err := guestclient.Await[*link.FileHead](t.Exchange)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Length": {strconv.FormatInt(head.Size, 10)}}
	if head.Version != "" {
		header.Set("ETag", `"`+head.Version+`"`)
	}
	return t.download(path.Base(file), header, head.Size)
}

func (s *Server) archiveFolder(c *call, folder string) (any, error) {
	t, err := s.startTransfer(c, link.ArchiveFolder{Path: folder})
	if err != nil {
		return nil, err
	}
	defer t.end()
	name := path.Base(folder)
	if name == "." {
		name = cmp.Or(c.session.Project.Name, "workspace")
	}
	return t.download(name+".zip", http.Header{}, maxArchive)
}

// download copies at most limit bytes from the guest to the client, with headers that make a browser save them and
// never display them. A failure after the first byte is an abortedReply.
func (t *transfer) download(name string, header http.Header, limit int64) (any, error) {
	buf := make([]byte, protocol.MaxPayload)
	n, err := t.Read(buf)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", attachment(name))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	for key, values := range header {
		t.call.w.Header()[key] = values
	}
	for ; err == nil && t.call.r.Method != http.MethodHead; n, err = t.Read(buf) {
		limit -= int64(n)
		if limit < 0 {
			return nil, abortedReply{t.Violation()}
		}
		if err := t.extendDeadline(t.client.SetWriteDeadline); err != nil {
			return nil, abortedReply{err}
		}
		if _, err := t.call.w.Write(buf[:n]); err != nil {
			return nil, abortedReply{err}
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, abortedReply{err}
	}
	t.call.setWriteDeadline()
	return written{}, nil
}

// attachment returns a Content-Disposition as in RFC 6266. It has the name in UTF-8, and in ASCII for older
// clients.
func attachment(name string) string {
	var plain, encoded strings.Builder
	for _, r := range protocol.DecodePath(name) {
		if !protocol.Printable(string(r)) {
			r = '_'
		}
		if r > '~' || strings.ContainsRune(`"\%;`, r) {
			plain.WriteByte('_')
		} else {
			plain.WriteRune(r)
		}
		for _, b := range []byte(string(r)) {
			if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '.' || b == '-' || b == '_' {
				encoded.WriteByte(b)
			} else {
				fmt.Fprintf(&encoded, "%%%02X", b)
			}
		}
	}
	return fmt.Sprintf(`attachment; filename="%s"; filename*=UTF-8''%s`, &plain, &encoded)
}
