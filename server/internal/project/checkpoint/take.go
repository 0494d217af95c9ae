package checkpoint

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxDaily bounds a day's checkpoints of each cause. So a flood stops only its own kind, and only for a day.
const maxDaily = 5000

// Take adds a checkpoint. For CauseAuto it returns the newest instead, if nothing has changed.
func (s *Service) Take(ctx context.Context, by identity.Caller, cause protocol.Cause, label string) (protocol.Checkpoint, error) {
	return s.take(ctx, by, record{Checkpoint: protocol.Checkpoint{Cause: cause, Label: label}}, func(*database, record) error { return nil })
}

// take passes what it has taken to then, in the same turn.
func (s *Service) take(ctx context.Context, by identity.Caller, r record, then func(*database, record) error) (protocol.Checkpoint, error) {
	p := s.project(by.Project.ID)
	err := s.writing(ctx, p, false, func(d *database) error {
		var today int
		if err := d.row("SELECT count(*) FROM checkpoints WHERE cause = ? AND at > ?", r.Cause, s.Now().Add(-24*time.Hour).UnixMilli()).Scan(&today); err != nil {
			return err
		} else if today >= maxDaily {
			return protocol.Errorf(protocol.CodeLimit, "the project has had %d checkpoints of this kind within a day, which is the limit", today)
		}
		return s.Sandboxes.Reading(d.ctx, by.Project, func(l *link.Link) error {
			root, err := s.capture(d, by, l, reach{})
			if err != nil {
				return err
			} else if r, err = s.add(d, by, root, r); err != nil {
				return err
			}
			return then(d, r)
		})
	})
	if errors.Is(err, errRestoring) || err != nil && ctx.Err() != nil {
		return protocol.Checkpoint{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble = ""; err != nil {
		refusal := s.explain(err)
		s.Receipts.Fold(newReceipt(by, "checkpoint.take", audit.Deny, string(refusal.Code), ""))
		p.trouble = refusal.Message
		return protocol.Checkpoint{}, refusal
	}
	return r.Checkpoint, nil
}

func (s *Service) capture(d *database, by identity.Caller, l *link.Link, reach reach) (*entry, error) {
	leave := func() {}
	defer func() { leave() }()
	isRestore := reach.doubted != nil
	c := &capture{
		database: d, link: l, reach: reach, room: s.room(d, isRestore), unread: readQuotas * min(int64(s.Settings.Quota), math.MaxInt64/readQuotas),
		request: link.ScanTree{
			Rebuildable: config.Rebuildable, Exclude: s.Settings.Exclude, MaxFile: int64(s.Settings.MaxFile), SettleMS: s.Settle.Milliseconds(),
		},
		heavy: sync.OnceValue(func() (err error) {
			if isRestore {
				return nil // Sandboxes can keep those places taken.
			}
			leave, err = s.heavy.Acquire(d.ctx, by.Project.User)
			return err
		}),
	}
	root, err := c.run()
	if errors.Is(err, errNoRoom) {
		err = protocol.Errorf(protocol.CodeDiskFull, "the project's checkpoints have filled checkpoints.quota, or the disk down to disk.reserve: delete some, or have the operator make room")
	}
	return root, err
}

// The percentage of the quota at which each class of file gives way.
var (
	usualShares   = [classes]int64{smallSource: 90, largeSource: 75, smallIgnored: 60, output: 40}
	restoreShares = [classes]int64{smallSource: 125, largeSource: 100, smallIgnored: 80, output: 60}
)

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
	r, shares := room{all: min(quota, onDisk)}, usualShares
	if isRestore {
		r.all, shares = math.MaxInt64, restoreShares
	}
	// Where the disk is tighter than the quota, output leaves room for source there too.
	whole := min(quota, onDisk)
	for class, share := range shares {
		r.files[class] = whole / 100 * share
	}
	r.files[smallSource] = min(quota/100*shares[smallSource], onDisk)
	r.files[largeSource] = min(quota/100*shares[largeSource], onDisk)
	return r
}

// add stores a checkpoint of root, with all that capture left uncommitted.
func (s *Service) add(d *database, by identity.Caller, root *entry, r record) (record, error) {
	newest, err := d.newest()
	if err != nil {
		return record{}, err
	} else if r.Cause == protocol.CauseAuto && root.equals(newest.root) {
		return newest, d.commit()
	}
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
