// Package input carries bytes from any number of channels to one program, in
// order and exactly once, without making a channel wait on a program that is
// not reading.
package input

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxQueued bounds a queue's size in bytes. Without it, any number of channels could
	// each leave a window of input behind.
	maxQueued = 16 * protocol.InputWindow
	// chunkCost is charged against maxQueued for a chunk's bookkeeping.
	chunkCost = 64
	// maxReplies bounds the replies that a program has not read.
	maxReplies = 64 << 10
	// maxWriters is how many writers' counts are remembered.
	maxWriters = 256
)

// Queue holds the input that a program has yet to read.
type Queue struct {
	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	size    int
	replies Source
	writers []*writer // the most recently attached is last
	ended   bool
}

type chunk struct {
	from *Source
	data []byte
}

// writer is one client, identified by name across reconnections. accepted counts the bytes from all its sources.
type writer struct {
	name     string
	accepted int64
	current  *Source
}

// Source is one channel's input.
type Source struct {
	queue  *Queue
	writer *writer
	wake   func()

	// Guarded by queue.mu.
	queued          int
	consumed, acked int64
	fenced          bool
	detached        bool
}

// NewQueue returns an empty queue. Nothing is written to the program until Run is called.
func NewQueue() *Queue {
	q := &Queue{replies: Source{wake: func() {}}}
	q.changed.L = &q.mu
	return q
}

// Run writes the input to w. It returns once End has been called and the queue is empty. Bytes that w
// refuses count as consumed, so a program that closes its input blocks no channel.
func (q *Queue) Run(w io.Writer) {
	for {
		c, ok := q.next()
		if !ok {
			return
		}
		for part := range slices.Chunk(c.data, protocol.AckEvery) {
			_, _ = w.Write(part)
			q.markConsumed(c.from, len(part))
		}
	}
}

func (q *Queue) next() (chunk, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.chunks) == 0 {
		if q.ended {
			return chunk{}, false
		}
		q.changed.Wait()
	}
	c := q.chunks[0]
	q.chunks[0] = chunk{}
	q.chunks = q.chunks[1:]
	q.size -= chunkCost
	return c, true
}

func (q *Queue) markConsumed(s *Source, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.size -= n
	s.queued -= n
	s.consumed += int64(n)
	if s.consumed-s.acked >= protocol.AckEvery {
		s.wake()
	}
	q.changed.Broadcast()
}

// End marks the end of input. Later input is discarded.
func (q *Queue) End() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = true
	q.changed.Broadcast()
}

// Reply queues the answer to a terminal query. It never blocks: a program that
// keeps sending queries without reading loses answers.
func (q *Queue) Reply(p []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.ended && q.replies.queued+len(p) <= maxReplies {
		q.push(&q.replies, p)
	}
}

func (q *Queue) push(s *Source, p []byte) {
	if last := len(q.chunks) - 1; last >= 0 && q.chunks[last].from == s && len(q.chunks[last].data) < protocol.AckEvery {
		q.chunks[last].data = append(q.chunks[last].data, p...)
	} else {
		q.chunks = append(q.chunks, chunk{from: s, data: slices.Clone(p)})
		q.size += chunkCost
	}
	q.size += len(p)
	s.queued += len(p)
	q.changed.Broadcast()
}

// Attach adds a source for the writer with the given name, which may be empty, and returns how many bytes
// were accepted from that writer before. The writer's previous source is fenced: it can add no more,
// so the count is final. wake is called when the source has an acknowledgement due or is fenced. It must not block.
func (q *Queue) Attach(name string, wake func()) (*Source, int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := &writer{name: name}
	if i := slices.IndexFunc(q.writers, func(w *writer) bool { return w.name == name }); i >= 0 {
		w = q.writers[i]
		q.writers = slices.Delete(q.writers, i, i+1)
		w.current.fenced = true
		w.current.wake()
		q.changed.Broadcast()
	}
	w.current = &Source{queue: q, writer: w, wake: wake}
	if name != "" {
		q.remember(w)
	}
	return w.current, w.accepted
}

func (q *Queue) remember(w *writer) {
	if len(q.writers) >= maxWriters {
		if i := slices.IndexFunc(q.writers, func(w *writer) bool { return w.current.detached }); i >= 0 {
			q.writers = slices.Delete(q.writers, i, i+1)
		}
	}
	q.writers = append(q.writers, w)
}

// Put queues all of p or none of it, and blocks while the source's window is full.
// After it returns false, the source must not call it again.
//
// ctx ends when the channel does. Little input can remain by then, so the
// window stops applying, and a full queue makes Put fail instead of block.
func (s *Source) Put(ctx context.Context, p []byte) bool {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		gone := ctx.Err() != nil
		switch {
		case s.fenced:
			return false
		case q.ended:
			return true
		case q.size+len(p) <= maxQueued && (gone || s.queued+len(p) <= protocol.InputWindow):
			q.push(s, p)
			s.writer.accepted += int64(len(p))
			return true
		case gone:
			return false
		}
		stop := context.AfterFunc(ctx, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.changed.Broadcast()
		})
		q.changed.Wait()
		stop()
	}
}

// Ack returns an acknowledgement to send, if one is due.
func (s *Source) Ack() (protocol.InputAck, bool) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if s.consumed-s.acked < protocol.AckEvery {
		return protocol.InputAck{}, false
	}
	s.acked = s.consumed
	return protocol.InputAck{Bytes: s.consumed}, true
}

// Fenced reports whether a newer source has taken over the writer's name.
func (s *Source) Fenced() bool {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return s.fenced
}

// Detach lets the queue evict the source's writer when it has too many. The source's input stays queued.
func (s *Source) Detach() {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	s.detached = true
	s.wake = func() {}
}
