//go:build linux

package command

import (
	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

// pipes are the two ends of a command's standard input, output and error.
type pipes struct {
	ours   [3]*process.File
	theirs [3]int
}

func newPipes() (*pipes, error) {
	p := &pipes{theirs: [3]int{-1, -1, -1}}
	for i := range p.ours {
		if err := p.open(i); err != nil {
			p.closeTheirs()
			p.closeOurs()
			return nil, err
		}
	}
	return p, nil
}

func (p *pipes) open(i int) (err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	ours, theirs := ends[0], ends[1]
	if i == unix.Stdin {
		ours, theirs = theirs, ours
	}
	p.theirs[i] = theirs
	p.ours[i], err = process.NewFile(ours)
	return err
}

func (p *pipes) closeTheirs() {
	for _, fd := range p.theirs {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

func (p *pipes) closeOurs() {
	for _, file := range p.ours {
		if file != nil {
			_ = file.Close()
		}
	}
}
