package app

import "runtime"

// heapFloor is counted as live memory and never touched. The server's own heap is a few megabytes,
// so under a busy preview Go would otherwise collect about a hundred times a second.
const heapFloor = 16 << 20

// holdHeapFloor keeps the floor in place until release.
func holdHeapFloor() (release func()) {
	floor := make([]byte, heapFloor)
	return func() { runtime.KeepAlive(floor) }
}
