//go:build linux

package terminal

// ring is a ring buffer of the latest output, addressed by offset in the whole output. It allocates only as it fills.
type ring struct {
	size int
	buf  []byte // offset o is at buf[o%size]
	end  int64
}

func (r *ring) start() int64 { return r.end - int64(len(r.buf)) }

func (r *ring) write(p []byte) {
	for len(p) > 0 {
		var n int
		if len(r.buf) < r.size {
			n = min(len(p), r.size-len(r.buf))
			if need := len(r.buf) + n; need > cap(r.buf) {
				r.buf = append(make([]byte, 0, min(2*need, r.size)), r.buf...)
			}
			r.buf = append(r.buf, p[:n]...)
		} else {
			n = copy(r.buf[r.end%int64(r.size):], p)
		}
		r.end += int64(n)
		p = p[n:]
	}
}

// appendRange appends the output between two offsets that the ring holds.
func (r *ring) appendRange(dst []byte, from, to int64) []byte {
	for from < to {
		part := r.buf[from%int64(r.size):]
		part = part[:min(int64(len(part)), to-from)]
		dst = append(dst, part...)
		from += int64(len(part))
	}
	return dst
}
