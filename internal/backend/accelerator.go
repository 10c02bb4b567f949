package backend

// An Accelerator is one ordered queue of work on a device with memory of its
// own. One goroutine uses it at a time, except for Free.
//
// Methods without an error result only queue work. The first error is kept and
// returned by every later Download and Synchronize. Sums are taken in an order
// that depends only on the shapes.
type Accelerator interface {
	// Name is the device's name in a config, such as "cuda:0".
	Name() string
	// Model names the hardware, for logs.
	Model() string

	// Allocate returns the address of byteCount zeroed bytes.
	Allocate(byteCount int) (address uint64, err error)
	// Free releases an allocation once the queued work has finished. Any
	// goroutine may call it at any time, also during Record and after Close.
	Free(address uint64)
	// Upload queues a copy of src, which the caller may change on return.
	Upload(dst uint64, src []byte)
	// Download waits for the queued work, then fills dst.
	Download(dst []byte, src uint64) error
	// Synchronize waits for the queued work.
	Synchronize() error

	Elementwise(call *ElementwiseCall)
	MatMul(call *MatMulCall)
	Copy(call *CopyCall)
	Reduce(call *ReduceCall)
	GatherRows(call *GatherRowsCall)
	Invert(call *InvertCall)

	// Record captures, without running it, the work that queue submits. That
	// work has run once before, and neither allocates nor transfers.
	Record(queue func()) (Recording, error)
	// Close releases the queue and all its memory.
	Close() error
}

// A Recording is captured work, with its addresses and constants.
type Recording interface {
	Replay()
	Release()
}

// An Operand is a matrix in accelerator memory, with strides in elements. With
// Address 0 it is the constant Value if a scalar, and otherwise absent.
type Operand struct {
	Address              uint64
	RowStride, ColStride int
	Value                float64
}

// An ElementwiseCall runs a generated kernel on Rows×Cols elements. Each list
// is in the order of the kernel's Go function.
type ElementwiseCall struct {
	Kernel      string
	ElementSize int
	Rows, Cols  int
	// Arrays that are only read may have a RowStride or a ColStride of 0.
	Arrays []Operand
	// Scalars are constants, or have one element for each row at RowStride.
	Scalars []Operand
	// Reductions get one element for each row at RowStride, or the reduction of
	// all rows if that is 0.
	Reductions []Operand
	// Of a group with m members, row r of the call has the rows from r·m up to
	// (r+1)·m. A group of scalars has a ColStride of 0.
	Groups    []Operand
	GroupSize int
}

// A MatMulCall is [MatMul]: C is Rows×Cols, and Depth is the inner dimension.
// Bias has a RowStride or a ColStride of 0. Mask has the strides of C.
type MatMulCall struct {
	ElementSize         int
	Rows, Cols, Depth   int
	C, A, B, Bias, Mask Operand
	Accumulate, ReLU    bool
	Batch               Batch // with a Count of at least 1
}

// MaxCopyAxes is the number of axes that a [CopyCall] can have.
const MaxCopyAxes = 6

// A CopyCall is [CopyStrided], with 1 to MaxCopyAxes axes, outermost first.
type CopyCall struct {
	ElementSize int
	Dst, Src    uint64
	Axes        []Axis
}

// A ReduceCall is [Reduce]: Dst is Rows×Cols, and its row i reduces the rows of
// Src from i·GroupSize up to (i+1)·GroupSize. Both have a ColStride of 1.
type ReduceCall struct {
	Kind                  Reduction
	ElementSize           int
	Rows, Cols, GroupSize int
	Dst, Src              Operand
}
