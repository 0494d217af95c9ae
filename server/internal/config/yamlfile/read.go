package yamlfile

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// Read returns the content of a regular file of up to limit bytes. It does not block on a FIFO.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s must be a plain file of at most %d KiB", path, limit>>10)
	}
	return io.ReadAll(io.LimitReader(file, limit))
}
