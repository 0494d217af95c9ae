package client

import (
	"context"
	"slices"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Watch reports changes directly inside some folders.
type Watch struct{ ch *channel }

// Watch starts to watch folders. Each is reported once when its watch begins.
func (c *Conn) Watch(folders ...string) (*Watch, error) {
	ch, err := c.newChannel()
	if err != nil {
		return nil, err
	}
	if err := ch.open(protocol.WatchFiles{Channel: ch.number, Folders: folders}); err != nil {
		return nil, err
	}
	return &Watch{ch}, nil
}

// Set replaces the folders.
func (w *Watch) Set(folders ...string) error {
	return w.ch.send(protocol.RewatchFiles{Channel: w.ch.number, Folders: folders})
}

// Next waits for changes, and returns the folders that had any since the last
// call, in order.
func (w *Watch) Next(ctx context.Context) ([]string, error) {
	e, err := w.ch.next(ctx)
	switch m := e.message.(type) {
	case *protocol.FilesChanged:
		return m.Folders, nil
	case *protocol.ChannelClosed:
		return nil, closeError(m)
	}
	return nil, err
}

// Close ends the watch.
func (w *Watch) Close() error { return w.ch.close() }

// pushFilesChanged queues a report of changes, merged with any unread report so that the queue does not grow.
func (ch *channel) pushFilesChanged(m *protocol.FilesChanged) {
	ch.update(func() {
		for _, e := range ch.queue {
			if unread, ok := e.message.(*protocol.FilesChanged); ok {
				m.Folders = append(m.Folders, unread.Folders...)
			}
		}
		slices.Sort(m.Folders)
		m.Folders = slices.Compact(m.Folders)
		ch.queue = []event{{message: m}}
	})
}
