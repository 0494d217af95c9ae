package checkpoint

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxDaily bounds a day's checkpoints of each cause. So a flood stops only its own kind, and only for a day.
const maxDaily = 5000

// Take adds a checkpoint. For CauseAuto it returns the newest instead, if nothing has changed.
func (s *Service) Take(ctx context.Context, by Caller, cause protocol.Cause, label string) (taken protocol.Checkpoint, err error) {
	p := s.project(by.Project.ID)
	err = s.writing(ctx, p, false, func(d *database) error {
		var today int
		if err := d.row("SELECT count(*) FROM checkpoints WHERE cause = ? AND at > ?", cause, s.Now().Add(-24*time.Hour).UnixMilli()).Scan(&today); err != nil {
			return err
		} else if today >= maxDaily {
			return protocol.Errorf(protocol.CodeLimit, "the project has had %d checkpoints of this kind within a day, which is the limit", today)
		}
		return s.Sandboxes.Reading(d.ctx, by.Project, func(l *link.Link) error {
			root, err := s.capture(d, by, l, nil)
			if err != nil {
				return err
			}
			r, err := s.add(d, by, root, protocol.Checkpoint{Cause: cause, Label: label})
			taken = r.Checkpoint
			return err
		})
	})
	if errors.Is(err, errRestoring) || err != nil && ctx.Err() != nil {
		return taken, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble = ""; err != nil {
		refusal := s.explain(err)
		s.Receipts.Fold(by.receipt("checkpoint.take", gate.Deny, string(refusal.Code), ""))
		p.trouble, err = refusal.Message, refusal
	}
	return taken, err
}

// enterHeavy waits for a place. Even after a failure, leave must be called.
func (s *Service) enterHeavy(ctx context.Context, user string) (leave func(), err error) {
	s.mu.Lock()
	if s.shares[user] == nil {
		s.shares[user] = make(chan struct{}, 1)
	}
	places := []chan struct{}{s.shares[user], s.heavy}
	s.mu.Unlock()
	var taken []chan struct{}
	for i := 0; i < len(places) && err == nil; i++ {
		select {
		case places[i] <- struct{}{}:
			taken = append(taken, places[i])
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return func() {
		for _, place := range taken {
			<-place
		}
	}, err
}

func (s *Service) capture(d *database, by Caller, l *link.Link, doubted *scope) (*entry, error) {
	leave := func() {}
	defer func() { leave() }()
	c := &capture{
		database: d, link: l, doubted: doubted, room: s.room(d, doubted != nil), unread: readQuotas * min(int64(s.Settings.Quota), math.MaxInt64/readQuotas),
		request: link.ScanTree{Exclude: s.Settings.Excluded(), MaxFile: int64(s.Settings.MaxFile), SettleMS: s.Settle.Milliseconds()},
		heavy: sync.OnceValue(func() (err error) {
			if doubted != nil {
				return nil // Sandboxes can keep those places taken.
			}
			leave, err = s.enterHeavy(d.ctx, by.Project.User)
			return err
		}),
	}
	root, err := c.run()
	if errors.Is(err, errNoRoom) {
		err = protocol.Errorf(protocol.CodeDiskFull, "the project's checkpoints have filled checkpoints.quota, or the disk down to disk.reserve: delete some, or have the operator make room")
	}
	return root, err
}

// room keeps to the quota and the disk's reserve. A restore may go beyond both, since it is how a flood is undone.
func (s *Service) room(d *database, isRestore bool) room {
	quota, onDisk := int64(s.Settings.Quota), int64(math.MaxInt64)
	var disk unix.Statfs_t
	if unix.Statfs(s.StateDir, &disk) == nil {
		blocks := func(n uint64) int64 { return int64(min(float64(n)*float64(disk.Bsize), math.MaxInt64/2)) }
		reserve := s.Disk.ReserveOn(blocks(disk.Blocks))
		if isRestore {
			reserve /= 2
		}
		// The journal holds a copy of what has just been written.
		spare := blocks(disk.Bavail) - reserve
		onDisk = d.used + spare - min(spare/2, 2*commitEvery)
	}
	if isRestore {
		return room{min(quota, onDisk), min(quota+quota/4, onDisk), math.MaxInt64}
	}
	return room{min(quota/10*7, onDisk), min(quota/10*9, onDisk), min(quota, onDisk)}
}

// add stores a checkpoint of root, with all that capture left uncommitted.
func (s *Service) add(d *database, by Caller, root *entry, c protocol.Checkpoint) (record, error) {
	newest, err := d.newest()
	if err != nil {
		return record{}, err
	} else if c.Cause == protocol.CauseAuto && root.equals(newest.root) {
		return newest, d.commit()
	}
	r := record{Checkpoint: c}
	r.ID, r.At, r.Session = ids.New(), s.Now().UTC().Truncate(time.Millisecond), by.Session
	if r.setRoot(root); newest.root != nil {
		err = d.compare("", newest.root, root, func(protocol.CheckpointChange) error {
			r.Changed++
			return nil
		})
	}
	if err == nil {
		err = d.save(r)
	}
	return r, err
}
