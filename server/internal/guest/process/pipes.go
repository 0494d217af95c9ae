//go:build linux

package process

import "golang.org/x/sys/unix"

// PipeCapacity is the most that a program can make its pipe hold.
const PipeCapacity = 1 << 20

// Pipes holds both ends of a child's standard input, output and error. Ours are the guest's ends, and Theirs the child's.
type Pipes struct {
	Ours   [3]*File
	Theirs [3]int
}

// NewPipes opens all three pipes, or none.
func NewPipes() (*Pipes, error) {
	p := &Pipes{Theirs: [3]int{-1, -1, -1}}
	for i := range p.Ours {
		if err := p.open(i); err != nil {
			p.CloseTheirs()
			p.CloseOurs()
			return nil, err
		}
	}
	return p, nil
}

func (p *Pipes) open(i int) (err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	ours, theirs := ends[0], ends[1]
	if i == unix.Stdin {
		ours, theirs = theirs, ours
	}
	p.Theirs[i] = theirs
	p.Ours[i], err = NewFile(ours)
	return err
}

// CloseTheirs closes the child's ends. Call it once, after the child has started or failed to.
func (p *Pipes) CloseTheirs() {
	for _, fd := range p.Theirs {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// CloseOurs closes the guest's ends, which interrupts any read or write.
func (p *Pipes) CloseOurs() {
	for _, file := range p.Ours {
		if file != nil {
			_ = file.Close()
		}
	}
}
