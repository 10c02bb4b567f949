package engine

import (
	"cmp"
	"slices"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/kernel"
)

// A fusionGroup is elementwise values of one size that run as one
// backend.Fusion. Only the last, and those that are outputs, are stored.
type fusionGroup[T kernel.Float] struct {
	members []*value[T] // operands first
	cols    int         // as in elementwiseSpec
}

// groupElementwiseValues puts each elementwise value, of values in topological
// order, into the group of its readers if they all have the same one.
func groupElementwiseValues[T kernel.Float](values []*value[T]) map[*value[T]]*fusionGroup[T] {
	groups := map[*value[T]]*fusionGroup[T]{}
	// readerGroups has nil for a value with a reader that needs it stored.
	readerGroups := map[*value[T]]*fusionGroup[T]{}
	for _, v := range slices.Backward(values) {
		var group *fusionGroup[T]
		if spec := v.elementwise; spec != nil {
			if group = readerGroups[v]; group == nil || group.cols != 0 && spec.cols != 0 && group.cols != spec.cols {
				group = new(fusionGroup[T])
			}
			group.cols, groups[v] = cmp.Or(group.cols, spec.cols), group
			group.members = slices.Insert(group.members, 0, v)
		}
		for _, operand := range v.operands {
			if previous, hasReader := readerGroups[operand.source]; hasReader && previous != group || !operand.coversSource() {
				readerGroups[operand.source] = nil
			} else {
				readerGroups[operand.source] = group
			}
		}
	}
	return groups
}

func (g *fusionGroup[T]) getRoot() *value[T] { return g.members[len(g.members)-1] }

func (g *fusionGroup[T]) isStored(member *value[T]) bool {
	return member == g.getRoot() || member.isOutput
}

// newInstruction assigns the slots: first the stored members and the operands
// from outside the group, then temporaries, each reused after its last reader.
func (g *fusionGroup[T]) newInstruction(device *backend.Device) instruction[T] {
	size := g.getRoot().size
	cols := cmp.Or(g.cols, size)
	rows := size / cols

	var operands []view[T]
	slots, readerCounts := map[*value[T]]int{}, map[*value[T]]int{}
	operandSlots := make([][2]int, len(g.members))
	for i, member := range g.members {
		for j, operand := range member.operands {
			if readerCounts[operand.source]++; !slices.Contains(g.members[:i], operand.source) {
				operandSlots[i][j], operands = len(operands), append(operands, operand.reshape(rows, cols))
			}
		}
		if g.isStored(member) {
			slots[member], operands = len(operands), append(operands, member.viewAs(rows, cols))
		}
	}

	var steps []backend.FusionStep[T]
	var freeSlots []int
	temporaryCount := 0
	for i, member := range g.members {
		for j, operand := range member.operands {
			if slot, isMember := slots[operand.source]; isMember {
				operandSlots[i][j] = slot
				if readerCounts[operand.source]--; readerCounts[operand.source] == 0 && !g.isStored(operand.source) {
					freeSlots = append(freeSlots, slot)
				}
			}
		}
		if !g.isStored(member) {
			if len(freeSlots) == 0 {
				freeSlots, temporaryCount = append(freeSlots, len(operands)+temporaryCount), temporaryCount+1
			}
			slots[member], freeSlots = freeSlots[0], freeSlots[1:]
		}
		function, dst, x, y := member.elementwise.function, slots[member], operandSlots[i][0], operandSlots[i][1]
		steps = append(steps, func(slots []backend.Array[T]) { function(slots[dst], slots[x], slots[y]) })
	}
	fusion := backend.NewFusion(device, rows, cols, temporaryCount, steps...)
	return newInstruction(g.getRoot(), operands, func(_ backend.Array[T], in []backend.Array[T]) error {
		fusion.Run(in)
		return nil
	})
}
