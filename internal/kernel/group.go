package kernel

import "fmt"

// A Group is an operand of several arrays, its members: member i starts at
// Data[i·Stride].
type Group[T Float] struct {
	Data   []T
	Stride int
}

func (g Group[T]) checkExtent(groupSize, memberCount, length int) {
	if groupSize < 1 || g.Stride < 0 || (memberCount-1)*g.Stride+length > len(g.Data) {
		panic(fmt.Sprintf("kernel: invalid group for groupSize %d: %d members of length %d at stride %d in %d elements", groupSize, memberCount, length, g.Stride, len(g.Data)))
	}
}
