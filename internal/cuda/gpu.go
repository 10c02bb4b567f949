// Package cuda implements backend.Accelerator on the CUDA driver interface, with
// the PTX kernels that internal/kernel/gen writes to the directory ptx.
package cuda

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"

	"github.com/sinkflow/sinkflow/internal/backend"
	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

const (
	minDriverVersion     = 12030 // for typed edges in graphs
	minComputeCapability = 80    // for TF32 and float64 tensor cores
	// overlapComputeCapability is the first that lets a kernel start while its predecessor runs.
	overlapComputeCapability = 90
)

// A gpu is a device with its compiled kernels. It stays open for the life of the
// process, and is safe for concurrent use.
type gpu struct {
	device     driver.Device
	attributes driver.Attributes
	ordinal    int

	mutex     sync.Mutex
	functions map[kernelKey]driver.Function
}

type kernelKey struct {
	name        string
	elementSize int
}

// NewOpener returns the function for backend.Register. It calls loadDriver only
// when a device is requested.
func NewOpener(loadDriver func() (driver.Driver, error)) func(ordinal int) (backend.Accelerator, error) {
	var mutex sync.Mutex
	gpus := map[int]*gpu{}
	return func(ordinal int) (backend.Accelerator, error) {
		mutex.Lock()
		defer mutex.Unlock()
		if gpus[ordinal] == nil {
			d, err := loadDriver()
			if err != nil {
				return nil, err
			}
			if gpus[ordinal], err = openGPU(d, ordinal); err != nil {
				return nil, err
			}
		}
		stream, err := gpus[ordinal].device.CreateStream()
		if err != nil {
			return nil, err
		}
		return &Accelerator{gpu: gpus[ordinal], stream: stream, allocations: map[driver.Pointer]bool{}, graphs: map[driver.Graph]bool{}}, nil
	}
}

func openGPU(d driver.Driver, ordinal int) (*gpu, error) {
	formatVersion := func(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }
	if version := d.GetVersion(); version < minDriverVersion {
		return nil, fmt.Errorf("%w: the NVIDIA driver supports CUDA %s, but %s or later is required; update the driver",
			driver.ErrUnavailable, formatVersion(version), formatVersion(minDriverVersion))
	}
	device, err := d.OpenDevice(ordinal)
	if err != nil {
		return nil, err
	}
	attributes := device.GetAttributes()
	if capability := attributes.ComputeCapability; capability < minComputeCapability {
		device.Close()
		return nil, fmt.Errorf("%w: %s has compute capability %.1f, but %.1f (Ampere) or later is required",
			driver.ErrUnavailable, attributes.Name, float64(capability)/10, float64(minComputeCapability)/10)
	}
	return &gpu{device: device, attributes: attributes, ordinal: ordinal, functions: map[kernelKey]driver.Function{}}, nil
}

// A signature describes the parameters of an elementwise kernel.
type signature struct {
	outputCount int      // the leading arrays that it writes
	reducers    []string // for each reduction, the kernel that combines its partial results
	groups      []groupSignature
}

// A groupSignature describes a group of multiplier·groupSize + offset members.
type groupSignature struct {
	multiplier, offset int
	mode               accessMode
}

var (
	areaSources []string
	signatures  = map[string]signature{}
)

func registerArea(ptx string, kernels map[string]signature) {
	areaSources = append(areaSources, ptx)
	maps.Copy(signatures, kernels)
}

var dependentLaunchPattern = regexp.MustCompile(`.*griddepcontrol.*`)

// getFunction returns a kernel. Each is compiled on first use, as a module of its
// own, so that a program waits only for the kernels that it runs.
func (g *gpu) getFunction(name string, elementSize int) (driver.Function, error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	key := kernelKey{name, elementSize}
	if f, ok := g.functions[key]; ok {
		return f, nil
	}
	entry := fmt.Sprintf("%s_f%d", name, 8*elementSize)
	ptx, ok := extractEntry(entry)
	if !ok {
		return nil, fmt.Errorf("kernel %s does not exist", entry)
	}
	if g.attributes.ComputeCapability < overlapComputeCapability {
		ptx = dependentLaunchPattern.ReplaceAllString(strings.Replace(ptx, ".target sm_90", ".target sm_80", 1), "")
	}
	module, err := g.device.LoadModule(ptx)
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", entry, err)
	}
	f, err := module.GetFunction(entry)
	if err == nil {
		g.functions[key] = f
	}
	return f, err
}

// extractEntry returns a module of one entry.
func extractEntry(entry string) (ptx string, ok bool) {
	const directive = ".visible .entry "
	for _, source := range areaSources {
		if start := strings.Index(source, directive+entry+"("); start >= 0 {
			header, _, _ := strings.Cut(source, directive)
			body, _, _ := strings.Cut(source[start:], "\n}\n")
			return header + body + "\n}\n", true
		}
	}
	return "", false
}
