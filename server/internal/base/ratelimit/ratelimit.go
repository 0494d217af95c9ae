// Package ratelimit limits a rate separately for each of many keys. Its refusals are *protocol.Error.
package ratelimit

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxBuckets bounds the keys of one limit. Beyond it, new keys share a bucket.
const maxBuckets = 50_000

// Buckets is one token bucket for each key.
type Buckets struct {
	what      string
	burst     int
	perSecond rate.Limit

	mu      sync.Mutex
	byKey   map[string]*rate.Limiter
	sweptAt time.Time
}

// New returns buckets that hold burst tokens. What is a plural noun, for the refusal.
func New(what string, burst int, perSecond rate.Limit) *Buckets {
	return &Buckets{what: what, burst: burst, perSecond: perSecond, byKey: map[string]*rate.Limiter{}}
}

// bucket must be called with b.mu held.
func (b *Buckets) bucket(key string, now time.Time) *rate.Limiter {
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

// Take uses a token, or refuses.
func (b *Buckets) Take(key string, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bucket := b.bucket(key, now); !bucket.AllowN(now, 1) {
		return b.refusal(bucket, now)
	}
	return nil
}

// Check refuses as Take would, and uses nothing.
func (b *Buckets) Check(key string, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bucket := b.bucket(key, now); bucket.TokensAt(now) < 1 {
		return b.refusal(bucket, now)
	}
	return nil
}

func (b *Buckets) refusal(bucket *rate.Limiter, now time.Time) error {
	ms := int64((1-bucket.TokensAt(now))/float64(b.perSecond)*1000) + 1
	return &protocol.Error{
		Code: protocol.CodeRateLimited, RetryAfterMS: ms,
		Message: fmt.Sprintf("rate limit exceeded: too many %s; retry in %v", b.what, time.Duration(ms)*time.Millisecond),
	}
}

// Wait uses n tokens, once there are that many or ctx ends.
func (b *Buckets) Wait(ctx context.Context, key string, n int) {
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
