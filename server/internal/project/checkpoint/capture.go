package checkpoint

import (
	"bufio"
	"database/sql"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// silenceTimeout is how long a guest may be silent, as it is while it walks what has not changed.
	silenceTimeout = 5 * time.Minute
	// A guest's listings are held in memory. Beyond lightScan they wait for one of a few places.
	lightScan = 1 << 20
	stampSize = 8
	maxHeld   = 10_000
)

// capture stores a project's files as they are now.
//
// The guest walks the project, and lists only the folders under which some file's stamp is
// not as in the last scan. Of those, only the files with new stamps are read. The server
// hashes all that it stores, so a guest can spoil nothing but the checkpoint that it gives.
type capture struct {
	*database
	link    *link.Link
	request link.ScanTree
	room    room
	// unread is how many more bytes of content it may ask for.
	unread int64
	reach
	// heavy is called before much memory is used.
	heavy func() error

	seen   map[string]seen
	drafts map[string]*draft
	wanted []wanted
	// heldEntries counts those of the earlier nodes in held.
	heldEntries int
}

// reach is what a capture takes beyond the usual.
type reach struct {
	// doubted is read again, whatever its stamps say. It is nil but for a restore.
	doubted *scope
	// include are paths to take even if they are excluded.
	include []string
}

// seen is a folder as the last scan left it.
type seen struct {
	digest string
	entry  *entry
}

// draft is a folder that has changed.
type draft struct {
	node
	stamps []uint64
	ranks  []tree.Rank
	digest string
}

func (d *draft) skip(index int, reason protocol.SkipReason) {
	omitted := omission{reason, d.ranks[index] != tree.Source, d.stamps[index]}
	d.entries[index] = entry{name: d.entries[index].name, kind: tree.Skipped, ref: omitted.encode()}
}

// wanted is a file that must be read.
type wanted struct {
	// folder is shared by its files, whose whole paths could take gigabytes.
	folder string
	in     *draft
	index  int
}

func (c *capture) doubts(path string) bool { return c.doubted != nil && c.doubted.touches(path) }

// run returns the root. It commits only what would make a transaction too long.
func (c *capture) run() (*entry, error) {
	c.seen, c.drafts = map[string]seen{}, map[string]*draft{}
	remembered := 0
	err := c.each(func(rows *sql.Rows) error {
		var path, digest string
		var data []byte
		if err := rows.Scan(&path, &digest, &data); err != nil {
			return err
		} else if remembered += len(path); remembered > tree.MaxListed {
			return errEnough
		}
		e, err := decodeEntry(data)
		c.seen[path[1:]] = seen{digest, e}
		return err
	}, "SELECT path, digest, entry FROM folders")
	if errors.Is(err, errEnough) { // A guest has piled up more than one scan may list.
		c.seen, err = map[string]seen{}, c.exec("DELETE FROM folders")
	}
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{c.scan, func() error { return c.plan("") }, c.fetch} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	root, err := c.seal("")
	if err == nil && root.entry.entries > tree.MaxEntries {
		err = guestclient.ErrProtocol
	}
	return root.entry, err
}

// send opens an exchange, and writes some texts to it.
func (c *capture) send(request link.Request[link.Streamed], texts []string) (*guestclient.Exchange, error) {
	x, err := guestclient.On(c.link).Open(c.ctx, request, silenceTimeout)
	if err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(x, protocol.MaxPayload)
	for _, text := range texts {
		_, _ = out.Write(tree.AppendText(nil, text)) // Flush has any error.
	}
	if out.Flush() != nil || x.Send(link.Done{}) != nil {
		return nil, errors.Join(guestclient.ErrNoAnswer, x.Close())
	}
	return x, nil
}

func (c *capture) scan() error {
	texts := slices.Clone(c.include)
	c.request.Include = len(texts)
	for path, folder := range c.seen {
		if folder.digest != "" && !c.doubts(path) {
			texts = append(texts, folder.digest)
		}
	}
	x, err := c.send(c.request, texts)
	if err != nil {
		return err
	}
	defer x.Close()
	r, entries := tree.NewReader(&metered{from: x, heavy: c.heavy}), 0
	for r.More() {
		folder := r.Folder()
		size := len(folder.Entries)
		d := &draft{node{folder.Mode, make([]entry, size)}, make([]uint64, size), make([]tree.Rank, size), folder.Digest}
		for i, e := range folder.Entries {
			d.entries[i] = entry{name: e.Name, kind: e.Kind, mode: e.Mode, ref: e.Text, totals: totals{bytes: e.Size}}
			if d.stamps[i], d.ranks[i] = e.Stamp, e.Rank; e.Kind == tree.Skipped {
				d.skip(i, protocol.SkipReason(e.Text))
			}
		}
		c.drafts[folder.Path], entries = d, entries+len(folder.Entries)
		r.Require(entries <= tree.MaxEntries && len(c.drafts) <= tree.MaxEntries)
	}
	return guestsFault(r.Err)
}

// metered holds a scan to its limits.
type metered struct {
	from  io.Reader
	read  int
	heavy func() error
}

func (m *metered) Read(p []byte) (int, error) {
	if m.read > tree.MaxListed {
		return 0, tree.ErrMalformed
	} else if m.read > lightScan {
		if err := m.heavy(); err != nil {
			return 0, err
		}
	}
	n, err := m.from.Read(p)
	m.read += n
	return n, err
}

func guestsFault(err error) error {
	if errors.Is(err, tree.ErrMalformed) || errors.Is(err, io.ErrUnexpectedEOF) {
		return guestclient.ErrProtocol
	}
	return err
}

// plan gives the files that have not changed their old content, and lists the others.
func (c *capture) plan(path string) error {
	d := c.drafts[path]
	if d == nil {
		if c.seen[path].entry == nil {
			return guestclient.ErrProtocol
		}
		return nil
	}
	before, err := c.node(c.seen[path].entry)
	var stamps []byte
	if err == nil && len(before.entries) > 0 {
		err = c.row("SELECT stamps FROM folders WHERE path = ?", []byte("/"+path)).Scan(&stamps)
	}
	if err != nil {
		return err
	} else if len(stamps) != len(before.entries)*stampSize {
		return errDamaged
	} else if len(before.entries) > 0 && c.heldEntries < maxHeld {
		c.held[c.seen[path].entry.ref], c.heldEntries = before, c.heldEntries+len(before.entries)
	}
	index := -1
	for old, e := range pairs(before, d.node) {
		var stamp uint64
		if old != nil {
			stamp, stamps = binary.BigEndian.Uint64(stamps), stamps[stampSize:]
		}
		if e != nil {
			index++
		}
		switch {
		case old.is(tree.Dir) && !e.is(tree.Dir):
			gone := "/" + tree.Join(path, old.name)
			err = c.exec("DELETE FROM folders WHERE path = ? OR path > ? AND path < ?", []byte(gone), []byte(gone+"/"), []byte(gone+"0"))
		case e.is(tree.Dir):
			err = c.plan(tree.Join(path, e.name))
		}
		if err != nil {
			return err
		} else if !e.is(tree.File) {
			continue
		}
		same := old.is(tree.File) && stamp != 0 && stamp == d.stamps[index] && old.bytes == e.bytes
		if same && (c.doubted == nil || !c.doubts(tree.Join(path, e.name))) {
			e.ref = old.ref
		} else {
			c.wanted = append(c.wanted, wanted{path, d, index})
		}
	}
	return nil
}

// seal stores the folders that have changed, inner ones first.
func (c *capture) seal(path string) (seen, error) {
	d := c.drafts[path]
	if d == nil {
		return c.seen[path], nil
	}
	sealed, stamps := node{mode: d.mode, entries: d.entries[:0]}, make([]byte, 0, len(d.stamps)*stampSize)
	for i, e := range d.entries {
		if e.kind == gone {
			continue
		} else if e.kind == tree.Dir {
			inner, err := c.seal(tree.Join(path, e.name))
			if err != nil {
				return seen{}, err
			} else if inner.digest == "" {
				d.digest = ""
			}
			e.ref, e.totals = inner.entry.ref, inner.entry.totals
		}
		sealed.entries, stamps = append(sealed.entries, e), binary.BigEndian.AppendUint64(stamps, d.stamps[i])
	}
	hash, err := c.put(sealed.encode(), c.room.all)
	if err != nil {
		return seen{}, err
	}
	c.held[hash] = sealed
	e := &entry{kind: tree.Dir, ref: hash, totals: sealed.totals()}
	err = c.exec("INSERT OR REPLACE INTO folders VALUES (?, coalesce(?, x''), ?, coalesce(?, x''))", []byte("/"+path), []byte(d.digest), e.append(nil), stamps)
	return seen{d.digest, e}, err
}
