package backend

// A PairwiseAccelerator is an [Accelerator] with the operations of optimal
// transport, which reduce over all pairs of two point sets.
type PairwiseAccelerator interface {
	// NewPairwiseQueue returns a queue that is independent of the accelerator's
	// own. The garbage collector releases it, with its memory. Any goroutine may
	// call it at any time, also after Close.
	NewPairwiseQueue() PairwiseQueue
	// GetMemoryBytes returns the size of the device's memory.
	GetMemoryBytes() int
}

// A PairwiseQueue runs work in order, for one goroutine at a time. After its
// first error it skips all work until ClearError. Addresses are valid on every
// queue of the device. Sums are taken in an order that depends only on the shapes.
type PairwiseQueue interface {
	// Allocate returns uninitialised device memory, or 0 after an error.
	Allocate(byteCount int) (address uint64)
	// AllocateMapped returns host memory that queued work can access at address.
	// After an error, address is 0 and host is ordinary memory.
	AllocateMapped(byteCount int) (host []byte, address uint64)
	// Free waits for the queued work, then releases memory of either kind.
	Free(address uint64)
	Copy(dst, src uint64, byteCount int)

	ReducePairs(call *PairReduction)
	MultiplyPairs(call *PairProduct)
	SumSlices(call *SliceSum)
	// Transpose sets dst to the transpose of src, which is rows×cols. rows is a
	// multiple of PairTileSize and cols of PairDepthStep.
	Transpose(elementSize int, dst, src Operand, rows, cols int)

	// Synchronize waits for the queued work and returns the first error.
	Synchronize() error
	ClearError()
}

// Pairwise kernels have no bounds checks: callers pad their operands. All
// matrices have a ColStride of 1 and rows aligned to 16 bytes.
const (
	PairTileSize  = 128 // divides the padded number of points
	PairDepthStep = 16  // divides the length of every sum
	// MaxFusedDimension is the largest dimension for which a [PairReduction]
	// computes costs from the points.
	MaxFusedDimension = 8
)

// A PairKind selects the formula of a [PairReduction], with C the cost between
// output o and input r. An infinite C counts as 0, except in an exponent.
type PairKind string

// The kinds. Those from PairPlan on define a weight W, and give the results ΣW
// and ΣW·C, and Reduced = ΣW.
const (
	// PairLogSum gives L = log₂ Σ 2^(βᵣ - Scale·C), and Reduced = αₒ + Coefficient·L,
	// or -Inf where L is.
	PairLogSum PairKind = "log_sum"
	// PairStatistics gives Σβᵣ·(|C| - Scale)·q, Σβᵣ·q, Σβᵣ·q² and max |C|, over the
	// finite costs with βᵣ > 0, where q = 1/(1 + Coefficient·|C|).
	PairStatistics PairKind = "statistics"
	// PairPlan has W = 2^(αₒ + βᵣ - Scale·C)·(λₒ + μᵣ - Coefficient·C).
	PairPlan PairKind = "plan"
	// PairMaskedPlan has W = 2^(αₒ + βᵣ - Scale·C) times the element of Weights.
	PairMaskedPlan PairKind = "masked_plan"
	// PairSign has W = αₒ·βᵣ·sign(C)/(1 + Coefficient·|C|)².
	PairSign PairKind = "sign"
)

// A PairReduction reduces over InputCount inputs for each of OutputCount outputs.
// OutputCount is rounded up to a multiple of 32.
type PairReduction struct {
	Kind                    PairKind
	ElementSize             int
	OutputCount, InputCount int

	// Costs has a row for each input. If it is absent, which all kinds but
	// PairMaskedPlan allow, C is the squared distance, or with IsRoot the distance,
	// between points that have a row for each coordinate, padded with zero rows.
	// The results of a weight then continue with ΣW·∂C/∂xₒ/2 for each of up to
	// MaxFusedDimension coordinates.
	Costs, OutputPoints, InputPoints Operand
	Dimension                        int
	IsRoot                           bool
	// DividesWeights, with Costs, turns W into a gradient in C² everywhere but in
	// ΣW·C: W/2C, or 0 where C is.
	DividesWeights bool

	Scale, Coefficient float64
	OutputVectors      Operand // the rows α and λ
	InputVectors       Operand // the rows β and μ

	Weights Operand // receives W if it and Costs are present; a row for each input
	Results Operand // float64, with a row for each result
	Reduced uint64  // a vector of ElementSize
}

// A PairProduct sets the Rows×Cols matrix Dst from A and B, which both have Depth
// rows: Dstᵢⱼ = Σₖ Aₖᵢ·Bₖⱼ, or with IsDistance Σₖ (Aₖᵢ - Bₖⱼ)². Rows is a multiple
// of PairTileSize, and Cols may be rounded up to one.
type PairProduct struct {
	ElementSize       int
	Rows, Cols, Depth int
	Dst, A, B         Operand
	// SliceDepth splits the sum: slice s, which starts at k = s·SliceDepth, goes
	// to the rows of Dst from s·Rows on.
	SliceDepth int

	// AllowsSplitPrecision permits tensor cores, which keep 16 bits of each
	// float32 operand. Distances then come from the squared norms of the columns.
	AllowsSplitPrecision bool
	ANorms, BNorms       uint64

	IsDistance, IsRoot bool
	// Mirror, if present, receives the transpose of the distances. It may be Dst
	// if A is B, which halves the work.
	Mirror Operand
	// Distances with i = j + DiagonalOffset are exactly 0 if HasDiagonal is set.
	HasDiagonal    bool
	DiagonalOffset int
}

// A SliceSum completes a [PairProduct]: Dstᵢⱼ = Factorsᵢ·Pointsᵢⱼ - Σₛ Slices[s·Rows+i, j].
// Dst and Points are Rows×Cols without gaps. Without Points the product is 0.
type SliceSum struct {
	ElementSize            int
	Rows, Cols, SliceCount int
	Dst, Points, Factors   uint64
	Slices                 Operand
}
