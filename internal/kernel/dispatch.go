package kernel

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// A variant is an instruction set with a precision.
type variant int

const (
	usePortable variant = 2 * iota
	useAVX2Single
	useAVX512Single
	useNEONSingle

	useAVX2Double   = useAVX2Single + 1
	useAVX512Double = useAVX512Single + 1
	useNEONDouble   = useNEONSingle + 1
)

// errNoAssembly is the panic of the stubs of other architectures' variants.
var errNoAssembly = errors.New("kernel: this build has no assembly for the variant")

var instructionSetNames = map[variant]string{usePortable: "portable", useAVX2Single: "avx2", useAVX512Single: "avx512", useNEONSingle: "neon"}

// activeVariant is the float32 variant in use. The environment variable
// SINKFLOW_KERNELS can name another instruction set that the processor supports.
var activeVariant = func() variant {
	variants := listSupportedVariants()
	for _, v := range variants {
		if instructionSetNames[v] == os.Getenv("SINKFLOW_KERNELS") {
			return v
		}
	}
	return variants[len(variants)-1]
}()

// InstructionSet names the kernels in use: avx512, avx2, neon or portable.
func InstructionSet() string { return instructionSetNames[activeVariant] }

// Lanes is the number of elements in a vector. Slices of a multiple of that length are fastest.
func Lanes[T Float]() int {
	switch activeVariant {
	case useAVX512Single:
		return 64 / Size[T]()
	case useNEONSingle:
		return 16 / Size[T]()
	default:
		return 32 / Size[T]()
	}
}

// listSupportedVariants returns the float32 variants that this build can run on this
// processor, fastest last.
func listSupportedVariants() []variant {
	variants := []variant{usePortable}
	if isAssemblyEnabled && runtime.GOARCH == "arm64" { // Go requires NEON on arm64
		variants = append(variants, useNEONSingle)
	}
	if isAssemblyEnabled && cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		variants = append(variants, useAVX2Single)
		if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
			variants = append(variants, useAVX512Single)
		}
	}
	return variants
}

func getVariant[T Float]() variant { return activeVariant + variant(Size[T]()/8) }

func getAddress[T Float](x []T) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(x))) }

func selectValue[T Float](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}
