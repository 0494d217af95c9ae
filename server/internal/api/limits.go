package api

import (
	"container/list"
	"context"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/protocol"
)

// limits is every rate that the server enforces, but for container creation.
type limits struct {
	// These refuse, with the time to retry.
	anonymous       *buckets // By address.
	failedLogins    *buckets // By address.
	refusedPreviews *buckets // By address.
	requests        *buckets // By user, or by session for a session token.
	helpers         *buckets // By user.
	checkpoints     *buckets // By user.
	toolCalls       *buckets // By session, for its sandbox and again for those outside.
	control         *buckets // By session, as are all below.
	heartbeats      *buckets

	// These slow the sender, because a lost one would do harm.
	acks          *buckets
	resizes       *buckets
	inputBytes    *buckets
	guestMessages *buckets
}

func newLimits() limits {
	return limits{
		anonymous:       newBuckets("requests", 1000, 200),
		failedLogins:    newBuckets("failed logins", 20, 20.0/60),
		refusedPreviews: newBuckets("refused requests", 1000, 200),
		requests:        newBuckets("requests", 1000, 100),
		helpers:         newBuckets("measurements and deletions", 60, 1),
		checkpoints:     newBuckets("checkpoints", 120, 2),
		toolCalls:       newBuckets("calls of tools", 300, 5),
		control:         newBuckets("messages", 1000, 1000.0/60),
		heartbeats:      newBuckets("heartbeats and renewals", 1000, 1000.0/60),
		acks:            newBuckets("acknowledgements", 20_000, 20_000),
		resizes:         newBuckets("resizes", 120, 60),
		inputBytes:      newBuckets("bytes", 8<<20, 32<<20),
		guestMessages:   newBuckets("messages", 5000, 5000),
	}
}

// minFrameCost is what the smallest frame counts as in limits.inputBytes.
const minFrameCost = 512

// maxBuckets bounds the keys of one limit. Beyond it, new keys share a bucket.
const maxBuckets = 50_000

// buckets is one token bucket for each key.
type buckets struct {
	what      string
	burst     int
	perSecond rate.Limit

	mu      sync.Mutex
	byKey   map[string]*rate.Limiter
	sweptAt time.Time
}

func newBuckets(what string, burst int, perSecond rate.Limit) *buckets {
	return &buckets{what: what, burst: burst, perSecond: perSecond, byKey: map[string]*rate.Limiter{}}
}

// bucket needs b.mu.
func (b *buckets) bucket(key string, now time.Time) *rate.Limiter {
	if now.Sub(b.sweptAt) > time.Minute {
		// A full bucket is the same as none.
		maps.DeleteFunc(b.byKey, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= float64(b.burst) })
		b.sweptAt = now
	}
	if b.byKey[key] == nil && len(b.byKey) >= maxBuckets {
		key = ""
	}
	if b.byKey[key] == nil {
		b.byKey[key] = rate.NewLimiter(b.perSecond, b.burst)
	}
	return b.byKey[key]
}

// take uses a token, or refuses.
func (b *buckets) take(key string, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bucket := b.bucket(key, now); !bucket.AllowN(now, 1) {
		return b.refusal(bucket, now)
	}
	return nil
}

// check refuses as take would, and uses nothing.
func (b *buckets) check(key string, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bucket := b.bucket(key, now); bucket.TokensAt(now) < 1 {
		return b.refusal(bucket, now)
	}
	return nil
}

func (b *buckets) refusal(bucket *rate.Limiter, now time.Time) error {
	ms := int64((1-bucket.TokensAt(now))/float64(b.perSecond)*1000) + 1
	return &protocol.Error{
		Code: protocol.CodeRateLimited, RetryAfterMS: ms,
		Message: fmt.Sprintf("rate limit exceeded: too many %s; retry in %v", b.what, time.Duration(ms)*time.Millisecond),
	}
}

// wait uses n tokens, once there are that many or ctx ends.
func (b *buckets) wait(ctx context.Context, key string, n int) {
	now := time.Now()
	b.mu.Lock()
	delay := b.bucket(key, now).ReserveN(now, n).DelayFrom(now)
	b.mu.Unlock()
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

// maxStrangers bounds the WebSockets that have yet to authenticate.
const maxStrangers = 2048

// strangers holds those sockets. The oldest makes way for the newest, so that
// a crowd that never authenticates cannot keep a user out.
type strangers struct {
	mu      sync.Mutex
	waiting list.List // Of io.Closer.
}

func (s *strangers) enter(socket io.Closer) (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting.Len() >= maxStrangers {
		if oldest, ok := s.waiting.Remove(s.waiting.Front()).(io.Closer); ok {
			_ = oldest.Close()
		}
	}
	place := s.waiting.PushBack(socket)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waiting.Remove(place)
	}
}
